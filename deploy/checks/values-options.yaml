# Turns on every option that the presets leave off.
image: {repository: team/paddock, tag: "1.0", pullSecrets: [pull]}
global: {imageRegistry: registry.example.com}
gitlab: {release: main, webservice: api, apiTokenSecret: paddock-api, relativeUrlRoot: /gitlab, pumaUrl: "http://main-webservice-api:8080"}
redis:
  password: {secret: own-redis, key: password}
  sentinel:
    master: primary
    urls: ["redis://sentinel-0:26379", "redis://sentinel-1:26379"]
    password: {enabled: true}
trustedProxies: [10.0.0.0/8, "fd00::/8"]
poll: {durationSeconds: 30, shareSearchesSeconds: 1800}
rules:
  - {token: 12345678, system_id: s_0123456789ab, hold: "true", delay: }
  - {tag: 'a "b" <c>', delay: 10s}
  - {address: 10.1.0.0/16, delay: 1m}
route:
  annotations: {nginx.ingress.kubernetes.io/enable-access-log: "false"}
  ingress: {className: nginx, tlsSecret: gitlab-tls, hashByRunnerToken: false}
sharedLabels: {app: webservice, stage: main}
autoscaling: {parkedPolls: 20000}
disruptionBudget: {maxUnavailable: 25%}
podLabels: {team: ci}
requireSpreadOver: [topology.kubernetes.io/zone]
monitoring:
  serviceMonitor: true
  alerts: true
  dashboard: true
  labels: {release: prometheus}
  runbookUrl: https://wiki.example.com/paddock/alerts
  alertRules:
    PaddockNoPolls: {enabled: false}
    PaddockRailsErrors: {for: 10m, window: 5m, threshold: 0.2, labels: {severity: warning}}
settings:
  gate: {concurrency: 32}
  limits: {parked_polls: 2000000}
  jobs_upstream: {connect_timeout: 1s}
  log: {access: false}
  redis: {db: 2, username: 'quoted "name"', sentinel: {username: watcher}}
adminTokenSecret: paddock-admin
ipv6: true
service: {annotations: {example.com/note: text}}
podAnnotations: {example.com/note: text}
nodeSelector: {kubernetes.io/os: linux}
tolerations: [{key: dedicated, operator: Exists}]
extraVolumes: [{name: tls, secret: {secretName: redis-tls}}]
extraVolumeMounts: [{name: tls, mountPath: /etc/redis-tls}]
serviceAccount: {create: true, annotations: {example.com/role: paddock}}
networkPolicy:
  enabled: true
  from: [{podSelector: {matchLabels: {app: nginx-ingress}}}]
  adminFrom: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
  egress: [{to: [{ipBlock: {cidr: 192.0.2.0/24}}], ports: [{port: 6379}, {port: 26379}]}]
extraEnv: [{name: SSL_CERT_FILE, value: /etc/redis-tls/ca.crt}]
extraContainers:
  - {name: logs, image: logs, securityContext: &restricted {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}}
extraInitContainers:
  - {name: mesh, image: mesh, restartPolicy: Always, securityContext: *restricted}
