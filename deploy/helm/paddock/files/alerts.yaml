# Prometheus alert rules for a scrape job named paddock. The chart narrows them to its release.
# An alert about one pod keeps that target's labels. docs/alerts.md says what to do.
#
# The chart's monitoring.alertRules can replace a rule's `for`, the number that is marked as its
# threshold, and its window, which is its first range wherever that recurs.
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
          runbook_url: docs/alerts.md#paddockundeliveredjobs

      - alert: PaddockWrongRedis
        # A few mismatches are races with a tick; the wrong Redis makes one of every idle poll. A
        # Redis that GitLab has left may make few, but Paddock then stops parking.
        expr: |
          rate(paddock_redis_mismatches_total{job="paddock"}[5m])
            / sum without (outcome) (rate(paddock_polls_total{job="paddock"}[5m])) > 0.1 # threshold
          or increase(paddock_redis_mismatches_total{job="paddock"}[30m]) > 0
            and sum without (outcome) (rate(paddock_polls_total{job="paddock", outcome=~"expired|woken|recalled"}[5m])) == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Paddock watches a Redis that GitLab does not write to.
          description: Polls on {{ $labels.instance }} are not being parked. Give it the Redis and database to which Rails writes.
          runbook_url: docs/alerts.md#paddockwrongredis

      - alert: PaddockRedisAway
        expr: |
          avg_over_time(paddock_redis_up{job="paddock"}[5m]) < 0.7 # threshold
        for: 3m
        labels:
          severity: warning
        annotations:
          summary: Paddock cannot keep a connection to Redis.
          description: Polls on {{ $labels.instance }} go to GitLab and jobs start later. Its log gives the cause.
          runbook_url: docs/alerts.md#paddockredisaway

      - alert: PaddockShedding
        expr: |
          sum without (outcome) (rate(paddock_polls_total{job="paddock", outcome=~"shed|parking-full"}[5m]))
            / sum without (outcome) (rate(paddock_polls_total{job="paddock"}[5m])) > 0.01 # threshold
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Paddock is turning polls away.
          description: The gate or the limit of parked polls is full on {{ $labels.instance }}, so jobs start later.
          runbook_url: docs/alerts.md#paddockshedding

      - alert: PaddockUpstreamParksPolls
        expr: increase(paddock_upstream_long_polls_total{job="paddock"}[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: The jobs pool does long polling itself.
          description: Point the jobs pool of {{ $labels.instance }} at Puma, or a Redis outage will fill its gate.
          runbook_url: docs/alerts.md#paddockupstreamparkspolls

      - alert: PaddockPollsFailing
        # A share of the polls that were tried. While Puma fails, most others wait and are never sent.
        expr: |
          sum without (outcome) (rate(paddock_polls_total{job="paddock", outcome="upstream-error"}[3m])) / (
            sum without (outcome) (rate(paddock_polls_total{job="paddock", outcome="upstream-error"}[3m]))
              + sum without (status) (rate(paddock_gitlab_answers_total{job="paddock"}[3m]))
          ) > 0.05 # threshold
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Forwarded polls get no answer from GitLab.
          description: Runners on {{ $labels.instance }} are not getting jobs. Check Puma and the way to it.
          runbook_url: docs/alerts.md#paddockpollsfailing

      - alert: PaddockRailsErrors
        # The window is shorter than `for`, so that one short burst cannot outlast it. A wrong jobs
        # pool answers 404. Any client can earn such a status, so it counts only if most polls get one.
        expr: |
          sum by (job, namespace) (rate(paddock_gitlab_answers_total{job="paddock", status="5xx"}[3m]))
            / sum by (job, namespace) (rate(paddock_gitlab_answers_total{job="paddock"}[3m])) > 0.05 # threshold
          or sum by (job, namespace) (rate(paddock_gitlab_answers_total{job="paddock", status="other"}[3m]))
            / sum by (job, namespace) (rate(paddock_polls_total{job="paddock"}[3m])) > 0.5
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: GitLab answers polls with errors.
          description: At least {{ $value | humanizePercentage }} of its answers are errors, so runners get no jobs or get them late. For 5xx, see Rails' log. For 404, check the jobs pool.
          runbook_url: docs/alerts.md#paddockrailserrors

      - alert: PaddockNearConnectionLimit
        expr: |
          paddock_connections{job="paddock"} / paddock_connection_limit{job="paddock"} > 0.8 # threshold
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Paddock is close to its limit of connections.
          description: Add pods, or raise the limit on open files of {{ $labels.instance }}.
          runbook_url: docs/alerts.md#paddocknearconnectionlimit

      - alert: PaddockDown
        expr: absent(up{job="paddock"}) or max by (job, namespace) (up{job="paddock"}) == 0
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: No Paddock answers Prometheus.
          description: Unless the balancer falls back, no runner gets a job. Hand the route back to Workhorse.
          runbook_url: docs/alerts.md#paddockdown

      - alert: PaddockPodsLost
        # A pod that was never scheduled is no target, so the pods that answer are also counted against
        # the least that there should be. The chart sets that to its replicas.
        expr: |
          sum by (job, namespace) (up{job="paddock"}) > 0 and (
            sum by (job, namespace) (up{job="paddock"}) < 1 # threshold
              or count by (job, namespace) (up{job="paddock"} and avg_over_time(up{job="paddock"}[3m]) < 0.5)
          )
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Some of Paddock's pods are down or missing.
          description: 'Pods that still answer: {{ $value }}. They hold the polls of the others too.'
          runbook_url: docs/alerts.md#paddockpodslost

      - alert: PaddockJobsWaitWhileIdle
        # Managers must have been idle nearly throughout, or a set that bursts fill would count too.
        # Then either most jobs start late, or none starts. A busy set often has a backlog of fresh jobs.
        expr: |
          avg_over_time((sum by (job, namespace, set) (paddock_set_idle_managers{job="paddock", set!="all others"}) > bool 0)[5m:15s]) > 0.9 and (
            histogram_quantile(0.5, sum by (job, namespace, set, le) (rate(paddock_set_job_wait_seconds_bucket{job="paddock"}[5m]))) > 30 # threshold
              or min by (job, namespace, set) (paddock_set_backlog{job="paddock"}) > 0
                unless sum by (job, namespace, set) (rate(paddock_set_jobs_total{job="paddock"}[5m])) > 0
          )
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Jobs wait although managers that could take them are idle.
          description: The set {{ $labels.set }} has capacity to spare, so look at GitLab and Redis. Start with paddock status.
          runbook_url: docs/alerts.md#paddockjobswaitwhileidle

      - alert: PaddockSharingSavesNothing
        # A search counts as unshared only where sharing would have saved it.
        expr: |
          sum by (job, namespace) (rate(paddock_searches_unshared_total{job="paddock"}[15m]))
            / sum by (job, namespace) (rate(paddock_searches_total{job="paddock"}[15m])) > 0.25 # threshold
          unless sum by (job, namespace) (rate(paddock_searches_spared_total{job="paddock"}[15m]))
            >= sum by (job, namespace) (rate(paddock_searches_unshared_total{job="paddock"}[15m]))
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: Sharing is on, but managers search for themselves.
          description: Sharing could save {{ $value | humanizePercentage }} of GitLab's searches. See whether the balancer passes User-Agent on.
          runbook_url: docs/alerts.md#paddocksharingsavesnothing

      - alert: PaddockNoPolls
        expr: sum by (job, namespace) (rate(paddock_polls_total{job="paddock"}[5m])) == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: No poll reaches Paddock.
          description: Unless the route was handed back, check its host, path and weight.
          runbook_url: docs/alerts.md#paddocknopolls

      - alert: PaddockRunnersRefused
        # A refused runner polls three times and then rests for an hour, so this is a burst, not a rate.
        expr: |
          (sum by (job, namespace) (increase(paddock_gitlab_answers_total{job="paddock", status=~"403|429"}[15m])) > 10)
            / sum by (job, namespace) (increase(paddock_polls_total{job="paddock"}[15m])) > 0.01 # threshold
        labels:
          severity: warning
        annotations:
          summary: GitLab refuses many runners.
          description: Polls get 403 or 429. The command paddock runners shows whose.
          runbook_url: docs/alerts.md#paddockrunnersrefused

      - alert: PaddockJobsHandedBack
        expr: |
          sum by (job, namespace) (increase(paddock_jobs_handed_back_total{job="paddock", result="ok"}[1h])) > 5 # threshold
        labels:
          severity: warning
        annotations:
          summary: Runners keep leaving just as they get a job.
          description: GitLab retries those jobs, but only twice. Check the timeouts of the balancer.
          runbook_url: docs/alerts.md#paddockjobshandedback

      - alert: PaddockPumaSaturated
        # Polls also wait while GitLab fails them, and more Pumas would not help with that.
        expr: |
          avg_over_time(gitlab_workhorse_queueing_waiting{job="paddock"}[5m])
            > ignoring (queue_name) avg_over_time(paddock_gate_bound{job="paddock"}[5m])
          unless ignoring (queue_name) sum without (status) (rate(paddock_gitlab_answers_total{job="paddock", status=~"429|5xx"}[5m]))
            > sum without (status) (rate(paddock_gitlab_answers_total{job="paddock", status=~"201|204"}[5m]))
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: More polls wait at the gate than it admits.
          description: Jobs start later on {{ $labels.instance }}. Add Puma capacity.
          runbook_url: docs/alerts.md#paddockpumasaturated

      - alert: PaddockNearMemoryLimit
        # Polls stop parking at 65% of the limit.
        expr: |
          paddock_memory_used_bytes{job="paddock"} / paddock_memory_limit_bytes{job="paddock"} > 0.55 # threshold
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Paddock is close to its memory budget.
          description: Add pods, or raise the memory limit of {{ $labels.instance }}.
          runbook_url: docs/alerts.md#paddocknearmemorylimit

      - alert: PaddockListingFails
        expr: paddock_listing_up{job="paddock"} == 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Paddock cannot list GitLab's runners.
          description: Runner sets save no searches on {{ $labels.instance }}. Its log says why; the API token may have expired.
          runbook_url: docs/alerts.md#paddocklistingfails

      - alert: PaddockReloadFailed
        expr: paddock_config_last_reload_successful{job="paddock"} == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Paddock refused its new settings.
          description: '{{ $labels.instance }} runs on the old ones, and would not start again. Its log names the fault.'
          runbook_url: docs/alerts.md#paddockreloadfailed

      - alert: PaddockCertificateExpiring
        expr: |
          (paddock_tls_certificate_expiry_timestamp_seconds{job="paddock"} - time()) / 86400 < 7 # threshold
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: A certificate that Paddock serves ends soon.
          description: Renew the files that {{ $labels.instance }} reads. It needs no restart.
          runbook_url: docs/alerts.md#paddockcertificateexpiring
