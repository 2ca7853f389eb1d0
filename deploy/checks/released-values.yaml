# The defaults of chart 0.2.0, which `helm upgrade --reuse-values` hands to every later one.
image:
  repository: paddock
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []
global:
  imageRegistry: ""
gitlab:
  release: gitlab
  webservice: default
  relativeUrlRoot: ""
  pumaUrl: ""
  workhorseUrl: ""
  checkAtStart: true
redis:
  url: ""
  password:
    enabled: true
    secret: ""
    key: secret
  sentinel:
    master: ""
    urls: []
    password:
      enabled: false
      secret: ""
      key: secret
trustedProxies: []
poll:
  durationSeconds: 50
  onWake: release
  shareSearchesSeconds: 0
drain:
  delaySeconds: 5
  workSeconds: 8
route:
  kind: ingress
  traffic: polls
  host: gitlab.example.com
  weight: 100
  annotations: {}
  ingress:
    className: ""
    tlsSecret: ""
    hashByRunnerToken: false
  httproute:
    parentRefs: []
    envoy:
      enabled: false
      maxConnections: 1000000
      hashByRunnerToken: true
sharedLabels: {}
podLabels: {}
replicas: 2
autoscaling:
  enabled: true
  maxReplicas: 10
  cpuUtilization: 75
  parkedPolls: 0
minReadySeconds: 5
disruptionBudget:
  maxUnavailable: 1
spreadOver:
  - topology.kubernetes.io/zone
  - kubernetes.io/hostname
requireSpreadOver: []
monitoring:
  serviceMonitor: false
  alerts: false
  dashboard: false
  gitlabPrometheus: false
  scrapeInterval: 15s
  labels: {}
adminTokenSecret: ""
settings:
  threads: 2
ipv6: false
service:
  annotations: {}
serviceAccount:
  create: false
  name: ""
  annotations: {}
networkPolicy:
  enabled: false
  from: []
  adminFrom: []
  egress: []
resources:
  requests:
    cpu: 250m
    memory: 128Mi
  limits:
    memory: 512Mi
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
extraVolumes: []
extraVolumeMounts: []
extraEnv: []
extraContainers: []
extraInitContainers: []
