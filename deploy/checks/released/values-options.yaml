# Turns on every option that the presets leave off.
image: {repository: team/paddock, tag: "1.0", pullSecrets: [pull]}
gitlab: {release: main, relativeUrlRoot: /gitlab, pumaUrl: "http://main-webservice-api:8080"}
redis:
  password: {secret: own-redis, key: password}
  sentinel:
    master: primary
    urls: ["redis://sentinel-0:26379", "redis://sentinel-1:26379"]
    password: {enabled: true}
trustedProxies: [10.0.0.0/8, "fd00::/8"]
poll: {durationSeconds: 30, onWake: dispatch}
route:
  annotations: {nginx.ingress.kubernetes.io/enable-access-log: "false"}
  ingress: {className: nginx, tlsSecret: gitlab-tls, hashByRunnerToken: true}
sharedLabels: {app: webservice, stage: main}
autoscaling: {parkedPolls: 20000}
disruptionBudget: {maxUnavailable: 25%}
monitoring: {serviceMonitor: true, alerts: true, dashboard: true, labels: {release: prometheus}}
settings:
  gate: {concurrency: 32, wait: 5s}
  limits: {parked_polls: 2000000}
  log: {access: false}
  redis: {db: 2, username: 'quoted "name"', sentinel: {username: watcher}}
ipv6: true
service: {annotations: {example.com/note: text}}
podAnnotations: {example.com/note: text}
nodeSelector: {kubernetes.io/os: linux}
tolerations: [{key: dedicated, operator: Exists}]
extraVolumes: [{name: tls, secret: {secretName: redis-tls}}]
extraVolumeMounts: [{name: tls, mountPath: /etc/redis-tls}]
