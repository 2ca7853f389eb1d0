# Prometheus alert rules for a scrape job named paddock. The chart narrows them to its release.
# Each alert keeps its target's labels, so that it leads to the pod. docs/alerts.md says what to do.
groups:
  - name: paddock
    rules:
      - alert: PaddockUndeliveredJobs
        expr: increase(paddock_undelivered_jobs_total{job="paddock"}[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: GitLab assigned a job that did not reach its runner.
          description: Find the job's id in the log of {{ $labels.instance }}, then cancel and retry it.

      - alert: PaddockWrongRedis
        # A few mismatches are races with a tick; the wrong Redis makes one of every idle poll.
        expr: |
          rate(paddock_redis_mismatches_total{job="paddock"}[5m])
            / sum without (outcome) (rate(paddock_polls_total{job="paddock"}[5m])) > 0.1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Paddock watches a Redis that GitLab does not write to.
          description: Polls on {{ $labels.instance }} are not being parked. Give it the Redis and database of Workhorse.

      - alert: PaddockRedisAway
        expr: avg_over_time(paddock_redis_up{job="paddock"}[5m]) < 0.7
        for: 3m
        labels:
          severity: warning
        annotations:
          summary: Paddock cannot keep a connection to Redis.
          description: Polls on {{ $labels.instance }} go to GitLab and jobs start later. Its log gives the cause.

      - alert: PaddockShedding
        expr: |
          sum without (outcome) (rate(paddock_polls_total{job="paddock", outcome=~"shed|parking-full"}[5m]))
            / sum without (outcome) (rate(paddock_polls_total{job="paddock"}[5m])) > 0.01
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Paddock is turning polls away.
          description: The gate or the limit of parked polls is full on {{ $labels.instance }}, so jobs start later.

      - alert: PaddockUpstreamParksPolls
        expr: increase(paddock_upstream_long_polls_total{job="paddock"}[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: The jobs pool does long polling itself.
          description: Point the jobs pool of {{ $labels.instance }} at Puma, or a Redis outage will fill its gate.

      - alert: PaddockPollsFailing
        expr: |
          sum without (outcome) (rate(paddock_polls_total{job="paddock", outcome="upstream-error"}[5m]))
            / sum without (outcome) (rate(paddock_polls_total{job="paddock", outcome=~"forwarded|dispatched|paced|upstream-error"}[5m])) > 0.05
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Forwarded polls get no answer from GitLab.
          description: Runners on {{ $labels.instance }} are not getting jobs. Check Puma and the way to it.

      - alert: PaddockNearConnectionLimit
        expr: paddock_connections{job="paddock"} / paddock_connection_limit{job="paddock"} > 0.8
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Paddock is close to its limit of connections.
          description: Add pods, or raise the limit on open files of {{ $labels.instance }}.

      - alert: PaddockDown
        expr: absent(up{job="paddock"}) or max by (job, namespace) (up{job="paddock"}) == 0
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: No Paddock answers Prometheus.
          description: Unless the balancer falls back, no runner gets a job. Hand the route back to Workhorse.
