# The dedicated deployment: Paddock takes /api/v4/jobs/request and GitLab keeps every other route.
# Empty names follow GitLab's chart, installed in the same namespace as gitlab.release.

image:
  # Build deploy/Dockerfile and push it where your nodes can pull it.
  repository: paddock
  # Empty: the chart's appVersion.
  tag: ""
  # sha256:..., which wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
  # Names, or {name: ...}. Added to imagePullSecrets, global.imagePullSecrets and global.image.pullSecrets.
  pullSecrets: []
imagePullSecrets: []

# Objects are named <release>-paddock, or as the release if that has "paddock" in it. The first of
# these replaces "paddock", and the second the whole name.
nameOverride: ""
fullnameOverride: ""

global:
  # Takes the place of the registry in image.repository, or goes before it.
  imageRegistry: ""

gitlab:
  release: gitlab
  # Which of GitLab's webservice.deployments serves /api.
  webservice: default
  # GitLab's global.appConfig.relativeUrlRoot, such as /gitlab.
  relativeUrlRoot: ""
  # Takes the polls. Empty: port 8080 of each of those pods, through a headless Service.
  pumaUrl: ""
  # Takes everything else when route.traffic is "all". Empty: the same pods, on 8181.
  workhorseUrl: ""
  # A new pod takes no traffic until it has reached Puma once. Later outages make no pod unready.
  checkAtStart: true
  # If GitLab has global.workhorse.tls.enabled, these two of its gitlab.webservice.workhorse.tls.
  # An HTTPRoute for polls needs neither.
  workhorseTls:
    secretName: ""
    caSecretName: ""
  # GitLab's global.gatewayApi.internalGateway. An HTTPRoute then joins <release>-gw-internal too.
  internalGateway: false
  # A Secret with a token for GitLab's API under the key "token". With it, runners that are offered
  # the same jobs share their searches; see docs/runner-sets.md.
  apiTokenSecret: ""

# The Redis to which Rails writes runners' keys: the first that GitLab's values have of
# global.redis.workhorse, global.redis.sharedState and global.redis.
redis:
  # May name a user and a database, but no password.
  # Empty: redis://<release>-redis-master:6379, which GitLab's chart bundles only before version 10.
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

# The networks of the ingress controller or gateway, usually the pod network. A route needs them,
# or GitLab would see that proxy's address in place of each runner's.
trustedProxies: []

poll:
  # At most 240: the hold, the gate and GitLab's answer must fit in the 10 minutes that a runner waits.
  durationSeconds: 50
  # A woken poll is told to ask again at once ("recall"), or gets Workhorse's 204 ("release").
  onWake: recall
  # The managers of one token share a search of GitLab's queue, and each still reaches GitLab this
  # often. Sharing is off at 0, and under "release".
  shareSearchesSeconds: 60

# Which runners wait or are held, as in [{tag: cloud, delay: 10s}, {token: "AbCd1234", hold: true}].
# A rule picks them by tag, token (the short one), system_id or address, and with none of these it
# picks all. The first that matches applies. A tag needs gitlab.apiTokenSecret.
rules: []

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
  # For a trial: the short tokens, in quotes, of the only runners that move. GitLab shows them as
  # in "#12 (AbCd1234)". An Ingress needs ingress-nginx for this, and runners at 17.11 or later.
  runners: []
  # Or the percentage of polls that move, at random. An Ingress needs ingress-nginx for this too.
  weight: 100
  # Laid over the chart's own, which are for ingress-nginx.
  annotations: {}
  ingress:
    # Empty: <release>-nginx
    className: ""
    # "ingress-nginx" or "other". Empty: ingress-nginx if the class has "nginx" in its name.
    controller: ""
    # Not needed on GitLab's host under ingress-nginx, which takes it from GitLab's Ingress.
    tlsSecret: ""
    # ingress-nginx sends a runner's polls to one pod, which saves GitLab searches. Runners before
    # 16.10 send no token in a header, so they all land on one pod. Does not apply to all traffic.
    hashByRunnerToken: true
  httproute:
    # Empty: the listener gitlab-web of the Gateway <release>-gw. That listener takes only GitLab's
    # own host, so all traffic needs another.
    parentRefs: []
    # A BackendTrafficPolicy for Envoy Gateway 1.6 or later; see values-envoy-gateway.yaml.
    envoy:
      enabled: false
      # For each Envoy pod. Envoy answers 503 past it, so keep it above what Paddock's pods can park.
      maxConnections: 1000000
      # Applies at weight 100. Runners that send no token in a header are spread at random.
      hashByRunnerToken: true

# Put on every object, pod and scraped series, and never in a selector.
sharedLabels: {}
# Put on the pods alone.
podLabels: {}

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
# Over these, a pod stays pending rather than make the spread uneven.
requireSpreadOver: []

monitoring:
  # These two need the Prometheus Operator.
  serviceMonitor: false
  alerts: false
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: false
  # Annotates the pods for the Prometheus that GitLab's chart bundles, as the job "paddock".
  gitlabPrometheus: false
  scrapeInterval: 15s
  # What your Prometheus selects ServiceMonitors and rules by.
  labels: {}
  # Changes to single alerts, by name: enabled, for, window, threshold and labels. See docs/alerts.md.
  #   PaddockNoPolls: {enabled: false}
  #   PaddockRailsErrors: {for: 10m, threshold: 0.2, labels: {severity: warning}}
  alertRules: {}
  # Where your on-call reads docs/alerts.md. Each alert links to its own section there.
  runbookUrl: ""

# `paddock status` and `paddock runners`, run in any pod, ask every pod. A pod answers them only from
# the addresses of this release's pods. A mesh hides those, so there name a Secret with a random
# string under the key "token". The pods then answer whoever sends that, and nobody else.
adminTokenSecret: ""

# Any other key of config/paddock.toml, such as gate: {concurrency: 32}.
settings:
  # Without a CPU limit, Paddock would start a thread for each core of the node.
  threads: 2

# Listen on IPv6 as well as IPv4.
ipv6: false

service:
  annotations: {}

serviceAccount:
  create: false
  # Empty: the release's name if it is created, and otherwise the namespace's default.
  name: ""
  annotations: {}

# from and adminFrom hold NetworkPolicy peers, and egress holds whole rules.
networkPolicy:
  enabled: false
  # Who may send polls: the ingress controller or gateway. Required.
  from: []
  # Who may read metrics. Empty: only Paddock's own pods. The kubelet needs no rule.
  adminFrom: []
  # Where Redis is. If set, Paddock reaches only this, DNS and GitLab's webservice pods.
  egress: []

# Paddock keeps within the memory limit, and parks up to 100 polls for each MiB of it unless
# settings.limits.parked_polls says otherwise.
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

# As in a pod's spec. A sidecar that the drain needs goes in extraInitContainers, with
# restartPolicy: Always, since Kubernetes stops those after Paddock.
extraEnv: []
extraContainers: []
extraInitContainers: []
