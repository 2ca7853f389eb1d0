# Prometheus alert rules for a scrape job named paddock. The chart narrows them to its release.
# An alert about one pod keeps that target's labels. docs/alerts.md says what to do.
groups:
  - name: paddock
    rules:
      - alert: PaddockUndeliveredJobs
        expr: |
          increase(paddock_undelivered_jobs_total{job="paddock"}[15m]) > 0
            unless increase(paddock_undelivered_jobs_total{job="paddock"}[15m])
              <= ignoring (result) increase(paddock_jobs_handed_back_total{job="paddock", result="ok"}[15m])
        labels:
          severity: warning
        annotations:
          summary: GitLab assigned a job that did not reach its runner.
          description: Find the job's id in the log of {{ $labels.instance }}, then cancel and retry it.

      - alert: PaddockWrongRedis
        # A few mismatches are races with a tick; the wrong Redis makes one of every idle poll. A
        # Redis that GitLab has left may make few, but Paddock then stops parking.
        expr: |
          rate(paddock_redis_mismatches_total{job="paddock"}[5m])
            / sum without (outcome) (rate(paddock_polls_total{job="paddock"}[5m])) > 0.1
          or increase(paddock_redis_mismatches_total{job="paddock"}[30m]) > 0
            and sum without (outcome) (rate(paddock_polls_total{job="paddock", outcome=~"expired|woken|recalled"}[5m])) == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Paddock watches a Redis that GitLab does not write to.
          description: Polls on {{ $labels.instance }} are not being parked. Give it the Redis and database to which Rails writes.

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
            / sum without (outcome) (rate(paddock_polls_total{job="paddock", outcome=~"forwarded|paced|upstream-error"}[5m])) > 0.05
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

      - alert: PaddockNoPolls
        expr: sum by (job, namespace) (rate(paddock_polls_total{job="paddock"}[5m])) == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: No poll reaches Paddock.
          description: Unless the route was handed back, check its host, path and weight.

      - alert: PaddockRunnersRefused
        # A refused runner polls three times and then rests for an hour, so this is a burst, not a rate.
        expr: |
          sum by (job, namespace) (increase(gitlab_workhorse_http_requests_total{job="paddock", route_id="api_jobs_request", code=~"403|429"}[15m])) > 10
            > 0.01 * sum by (job, namespace) (increase(paddock_polls_total{job="paddock"}[15m]))
        labels:
          severity: warning
        annotations:
          summary: GitLab refuses many runners.
          description: Polls get 403 or 429. The command paddock runners shows whose.

      - alert: PaddockJobsHandedBack
        expr: sum by (job, namespace) (increase(paddock_jobs_handed_back_total{job="paddock", result="ok"}[1h])) > 5
        labels:
          severity: warning
        annotations:
          summary: Runners keep leaving just as they get a job.
          description: GitLab retries those jobs, but only twice. Check the timeouts of the balancer.

      - alert: PaddockPumaSaturated
        expr: |
          avg_over_time(gitlab_workhorse_queueing_waiting{job="paddock"}[5m])
            > ignoring (queue_name) avg_over_time(paddock_gate_bound{job="paddock"}[5m])
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: More polls wait at the gate than it admits.
          description: Jobs start later on {{ $labels.instance }}. Add Puma capacity.

      - alert: PaddockNearMemoryLimit
        # Polls stop parking at 65% of the limit.
        expr: paddock_memory_used_bytes{job="paddock"} / paddock_memory_limit_bytes{job="paddock"} > 0.55
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Paddock is close to its memory budget.
          description: Add pods, or raise the memory limit of {{ $labels.instance }}.

      - alert: PaddockListingFails
        expr: paddock_listing_up{job="paddock"} == 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Paddock cannot list GitLab's runners.
          description: Runner sets save no searches on {{ $labels.instance }}. Its log says why; the API token may have expired.

      - alert: PaddockReloadFailed
        expr: paddock_config_last_reload_successful{job="paddock"} == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Paddock refused its new settings.
          description: '{{ $labels.instance }} runs on the old ones, and would not start again. Its log names the fault.'

      - alert: PaddockCertificateExpiring
        expr: paddock_tls_certificate_expiry_timestamp_seconds{job="paddock"} - time() < 7 * 86400
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: A certificate that Paddock serves ends within a week.
          description: Renew the files that {{ $labels.instance }} reads. It needs no restart.
