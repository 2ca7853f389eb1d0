# The values that the templates cannot do without, as values.yaml has them. Helm removes the default
# of a key that is left empty, and `--reuse-values` has none for a key that is new.
image: {repository: paddock, pullPolicy: IfNotPresent}
global: {}
gitlab:
  release: gitlab
  webservice: default
  relativeUrlRoot: ""
  checkAtStart: true
  workhorseTls: {}
  internalGateway: false
redis:
  url: ""
  password: {enabled: true, key: secret}
  sentinel:
    urls: []
    password: {enabled: false, key: secret}
poll: {durationSeconds: 50, onWake: recall, shareSearchesSeconds: 60}
drain: {delaySeconds: 5, workSeconds: 8}
route:
  kind: ingress
  traffic: polls
  host: gitlab.example.com
  weight: 100
  ingress: {hashByRunnerToken: true}
  httproute:
    envoy: {enabled: false, maxConnections: 1000000, hashByRunnerToken: true}
replicas: 2
autoscaling: {enabled: true, maxReplicas: 10, cpuUtilization: 75, parkedPolls: 0}
minReadySeconds: 5
disruptionBudget: {maxUnavailable: 1}
monitoring: {serviceMonitor: false, alerts: false, dashboard: false, gitlabPrometheus: false, scrapeInterval: 15s}
ipv6: false
service: {}
serviceAccount: {create: false}
networkPolicy: {enabled: false}
