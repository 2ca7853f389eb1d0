# The dedicated deployment: Paddock takes /api/v4/jobs/request and GitLab keeps every other route.
# Empty names follow GitLab's chart, installed in the same namespace as gitlab.release.

image:
  # Build deploy/Dockerfile and push it where your nodes can pull it.
  repository: paddock
  # Empty: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

gitlab:
  release: gitlab
  # GitLab's global.appConfig.relativeUrlRoot, such as /gitlab.
  relativeUrlRoot: ""
  # Takes the polls. Empty: http://<release>-webservice-default:8080
  pumaUrl: ""
  # Takes everything else when route.traffic is "all". Empty: http://<release>-webservice-default:8181
  workhorseUrl: ""

# The Redis that GitLab gives to Workhorse: global.redis.workhorse, or else global.redis.
redis:
  # Empty: redis://<release>-redis-master:6379. May name a user and a database, but no password.
  url: ""
  password:
    enabled: true
    # Empty: <release>-redis-secret
    secret: ""
    key: secret
  # With urls, the primary is found through Sentinel and redis.url must stay empty.
  sentinel:
    master: ""
    urls: []
    password:
      enabled: false
      # Empty: <release>-redis-sentinel-secret
      secret: ""
      key: secret

# The networks of the ingress controller or gateway, usually the pod network. Left empty, GitLab
# sees that proxy's address in place of each runner's.
trustedProxies: []

poll:
  # At most 240: the hold, the gate and GitLab's answer must fit in the 10 minutes that a runner waits.
  durationSeconds: 50
  # "release" answers a woken poll with 204; "dispatch" forwards it.
  onWake: release

# Paddock's drain timeout is the sum of these two, and the pod's grace period is 2 s more.
drain:
  # How long the balancer may go on sending after a pod is told to stop.
  delaySeconds: 5
  # How long requests in flight may take after that. A pod with none exits at once.
  workSeconds: 8

route:
  # "ingress", "httproute", or "none" to run the pods and leave the traffic with GitLab.
  kind: ingress
  # "polls": the exact poll path on GitLab's own host. "all": every path, on a host of its own.
  traffic: polls
  host: gitlab.example.com
  # Laid over the chart's own, which are for ingress-nginx.
  annotations: {}
  ingress:
    # Empty: <release>-nginx
    className: ""
    # Not needed on GitLab's host under ingress-nginx, which takes it from GitLab's Ingress.
    tlsSecret: ""
    # Sends a runner's polls to one pod, which saves Redis a subscription on each of the others.
    # Runners before 16.10 send no Runner-Token, so they all land on one pod, as does a shared token.
    hashByRunnerToken: false
  httproute:
    # Empty: the listener gitlab-web of the Gateway <release>-gw. That listener takes only GitLab's
    # own host, so all traffic needs another.
    parentRefs: []

# Put on every object, pod and scraped series, and never in a selector.
sharedLabels: {}

# With autoscaling, the least number of pods.
replicas: 2

autoscaling:
  enabled: true
  maxReplicas: 10
  cpuUtilization: 75
  # A target for each pod; 0 is off. Needs an adapter that serves the custom metrics API.
  parkedPolls: 0

# How long a new pod must be ready before the rollout stops an old one.
minReadySeconds: 5

disruptionBudget:
  maxUnavailable: 1

# Pods are spread over each of these node labels, as far as the nodes allow.
spreadOver:
  - topology.kubernetes.io/zone
  - kubernetes.io/hostname

monitoring:
  # These two need the Prometheus Operator.
  serviceMonitor: false
  alerts: false
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: false
  scrapeInterval: 15s
  # What your Prometheus selects ServiceMonitors and rules by.
  labels: {}

# Any other key of config/paddock.toml, such as gate: {concurrency: 32}.
settings:
  # Without a CPU limit, Paddock would start a thread for each core of the node.
  threads: 2

# Listen on IPv6 as well as IPv4.
ipv6: false

service:
  annotations: {}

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

# For the certificates that `settings` names.
extraVolumes: []
extraVolumeMounts: []
