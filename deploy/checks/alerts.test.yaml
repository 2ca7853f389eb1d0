# promtool test rules deploy/checks/alerts.test.yaml
# In each test, the instance, namespace or set named "bad" must raise the alert and the others must not.
rule_files:
  - ../helm/paddock/files/alerts.yaml
evaluation_interval: 1m

tests:
  - name: one job that was not handed back is enough, and the alert keeps a shared label
    interval: 1m
    input_series:
      - {series: 'paddock_undelivered_jobs_total{job="paddock", instance="bad", team="ci"}', values: 0x4 1x30}
      - {series: 'paddock_undelivered_jobs_total{job="paddock", instance="restarted"}', values: 3x4 0x30}
      - {series: 'paddock_jobs_handed_back_total{job="paddock", instance="bad", team="ci", result="ok"}', values: 0x35}
      - {series: 'paddock_undelivered_jobs_total{job="paddock", instance="retried"}', values: 0x4 1x30}
      - {series: 'paddock_jobs_handed_back_total{job="paddock", instance="retried", result="ok"}', values: 0x4 1x30}
      - {series: 'paddock_undelivered_jobs_total{job="other", instance="foreign"}', values: 0+1x35}
    alert_rule_test:
      - {alertname: PaddockUndeliveredJobs, eval_time: 4m}
      - alertname: PaddockUndeliveredJobs
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, job: paddock, instance: bad, team: ci}
            exp_annotations:
              summary: GitLab assigned a job that did not reach its runner.
              description: Find the job's id in the log of bad, then cancel and retry it.
              runbook_url: docs/alerts.md#paddockundeliveredjobs
      - {alertname: PaddockUndeliveredJobs, eval_time: 25m}

  - name: the wrong Redis is told from races with a tick
    interval: 1m
    input_series:
      - {series: 'paddock_redis_mismatches_total{job="paddock", instance="bad"}', values: 0+950x20}
      - {series: 'paddock_polls_total{job="paddock", instance="bad", outcome="forwarded"}', values: 0+1000x20}
      - {series: 'paddock_redis_mismatches_total{job="paddock", instance="busy"}', values: 0+5x20}
      - {series: 'paddock_polls_total{job="paddock", instance="busy", outcome="forwarded"}', values: 0+20x20}
      - {series: 'paddock_polls_total{job="paddock", instance="busy", outcome="expired"}', values: 0+1000x20}
    alert_rule_test:
      - {alertname: PaddockWrongRedis, eval_time: 9m}
      - alertname: PaddockWrongRedis
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, job: paddock, instance: bad}
            exp_annotations:
              summary: Paddock watches a Redis that GitLab does not write to.
              description: Polls on bad are not being parked. Give it the Redis and database to which Rails writes.
              runbook_url: docs/alerts.md#paddockwrongredis

  - name: one mismatch is enough if nothing parks after it
    interval: 1m
    input_series:
      - {series: 'paddock_redis_mismatches_total{job="paddock", instance="bad"}', values: 0x2 1x25}
      - {series: 'paddock_polls_total{job="paddock", instance="bad", outcome="forwarded"}', values: 0+1000x27}
      - {series: 'paddock_polls_total{job="paddock", instance="bad", outcome="expired"}', values: 0+60x2 120x25}
      - {series: 'paddock_redis_mismatches_total{job="paddock", instance="busy"}', values: 0x2 1x25}
      - {series: 'paddock_polls_total{job="paddock", instance="busy", outcome="recalled"}', values: 0+20x27}
      - {series: 'paddock_polls_total{job="paddock", instance="busy", outcome="expired"}', values: 0x27}
      - {series: 'paddock_redis_mismatches_total{job="paddock", instance="unused"}', values: 0x27}
      - {series: 'paddock_polls_total{job="paddock", instance="unused", outcome="expired"}', values: 0x27}
    alert_rule_test:
      - alertname: PaddockWrongRedis
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: paddock, instance: bad}
            exp_annotations:
              summary: Paddock watches a Redis that GitLab does not write to.
              description: Polls on bad are not being parked. Give it the Redis and database to which Rails writes.
              runbook_url: docs/alerts.md#paddockwrongredis

  - name: a Redis that comes and goes counts as away, and a failover does not
    interval: 1m
    input_series:
      - {series: 'paddock_redis_up{job="paddock", instance="bad"}', values: 1x5 0 0 1 0 0 1 0 0}
      - {series: 'paddock_redis_up{job="paddock", instance="failover"}', values: 1x8 0 1x5}
    alert_rule_test:
      - {alertname: PaddockRedisAway, eval_time: 8m}
      - alertname: PaddockRedisAway
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, job: paddock, instance: bad}
            exp_annotations:
              summary: Paddock cannot keep a connection to Redis.
              description: Polls on bad go to GitLab and jobs start later. Its log gives the cause.
              runbook_url: docs/alerts.md#paddockredisaway

  - name: lasting shedding is told from one herd
    interval: 1m
    input_series:
      - {series: 'paddock_polls_total{job="paddock", instance="bad", outcome="shed"}', values: 0+8x20}
      - {series: 'paddock_polls_total{job="paddock", instance="bad", outcome="parking-full"}', values: 0+8x20}
      - {series: 'paddock_polls_total{job="paddock", instance="bad", outcome="expired"}', values: 0+1000x20}
      - {series: 'paddock_polls_total{job="paddock", instance="herd", outcome="shed"}', values: 0x9 5000x10}
      - {series: 'paddock_polls_total{job="paddock", instance="herd", outcome="expired"}', values: 0+1000x20}
    alert_rule_test:
      - alertname: PaddockShedding
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, job: paddock, instance: bad}
            exp_annotations:
              summary: Paddock is turning polls away.
              description: The gate or the limit of parked polls is full on bad, so jobs start later.
              runbook_url: docs/alerts.md#paddockshedding

  - name: an upstream that parks polls shows before an outage does
    interval: 1m
    input_series:
      - {series: 'paddock_upstream_long_polls_total{job="paddock", instance="bad"}', values: 0+1x5}
      - {series: 'paddock_upstream_long_polls_total{job="paddock", instance="puma"}', values: 0x5}
    alert_rule_test:
      - alertname: PaddockUpstreamParksPolls
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, job: paddock, instance: bad}
            exp_annotations:
              summary: The jobs pool does long polling itself.
              description: Point the jobs pool of bad at Puma, or a Redis outage will fill its gate.
              runbook_url: docs/alerts.md#paddockupstreamparkspolls

  - name: failing forwards are not hidden by the many polls that expire, or that wait for a probe
    interval: 1m
    input_series:
      - {series: 'paddock_polls_total{job="paddock", instance="bad", outcome="upstream-error"}', values: 0+10x10}
      - {series: 'paddock_polls_total{job="paddock", instance="bad", outcome="expired"}', values: 0+9000x10}
      - {series: 'paddock_polls_total{job="paddock", instance="bad", outcome="paced"}', values: 0+9000x10}
      - {series: 'paddock_gitlab_answers_total{job="paddock", instance="bad", status="204"}', values: 0x10}
      - {series: 'paddock_polls_total{job="paddock", instance="fine", outcome="upstream-error"}', values: 0+1x10}
      - {series: 'paddock_gitlab_answers_total{job="paddock", instance="fine", status="204"}', values: 0+500x10}
    alert_rule_test:
      - alertname: PaddockPollsFailing
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, job: paddock, instance: bad}
            exp_annotations:
              summary: Forwarded polls get no answer from GitLab.
              description: Runners on bad are not getting jobs. Check Puma and the way to it.
              runbook_url: docs/alerts.md#paddockpollsfailing

  - name: lasting errors on all pods are one alert, and a burst or a trickle is none
    interval: 1m
    input_series:
      - {series: 'paddock_gitlab_answers_total{job="paddock", namespace="bad", instance="a", status="5xx"}', values: 0+60x10 600x10}
      - {series: 'paddock_gitlab_answers_total{job="paddock", namespace="bad", instance="b", status="5xx"}', values: 0+60x10 600x10}
      - {series: 'paddock_gitlab_answers_total{job="paddock", namespace="bad", instance="b", status="204"}', values: 0x10 1+100x10}
      - {series: 'paddock_gitlab_answers_total{job="paddock", namespace="burst", status="5xx"}', values: 0 0 60x20}
      - {series: 'paddock_gitlab_answers_total{job="paddock", namespace="burst", status="204"}', values: 0+2x20}
      - {series: 'paddock_gitlab_answers_total{job="paddock", namespace="trickle", status="5xx"}', values: 0+1x20}
      - {series: 'paddock_gitlab_answers_total{job="paddock", namespace="trickle", status="204"}', values: 0+100x20}
    alert_rule_test:
      - {alertname: PaddockRailsErrors, eval_time: 5m}
      - alertname: PaddockRailsErrors
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, job: paddock, namespace: bad}
            exp_annotations:
              summary: GitLab answers polls with errors.
              description: At least 100% of its answers are errors, so runners get no jobs or get them late. For 5xx, see Rails' log. For 404, check the jobs pool.
              runbook_url: docs/alerts.md#paddockrailserrors
      - {alertname: PaddockRailsErrors, eval_time: 15m}

  - name: a jobs pool that answers 404 is an alert, and one bad client of an idle fleet is none
    interval: 1m
    input_series:
      - {series: 'paddock_gitlab_answers_total{job="paddock", namespace="bad", status="other"}', values: 0+90x10}
      - {series: 'paddock_polls_total{job="paddock", namespace="bad", outcome="forwarded"}', values: 0+90x10}
      - {series: 'paddock_polls_total{job="paddock", namespace="bad", outcome="expired"}', values: 0+10x10}
      - {series: 'paddock_gitlab_answers_total{job="paddock", namespace="idle", status="other"}', values: 0+20x10}
      - {series: 'paddock_polls_total{job="paddock", namespace="idle", outcome="forwarded"}', values: 0+20x10}
      - {series: 'paddock_polls_total{job="paddock", namespace="idle", outcome="expired"}', values: 0+100x10}
    alert_rule_test:
      - alertname: PaddockRailsErrors
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, job: paddock, namespace: bad}
            exp_annotations:
              summary: GitLab answers polls with errors.
              description: At least 90% of its answers are errors, so runners get no jobs or get them late. For 5xx, see Rails' log. For 404, check the jobs pool.
              runbook_url: docs/alerts.md#paddockrailserrors

  - name: two lost pods of five are one alert, even if they start now and then, and a slow rollout is none
    interval: 1m
    input_series:
      - {series: 'up{job="paddock", namespace="bad", instance="a"}', values: 1x12}
      - {series: 'up{job="paddock", namespace="bad", instance="b"}', values: 1x12}
      - {series: 'up{job="paddock", namespace="bad", instance="c"}', values: 1x12}
      - {series: 'up{job="paddock", namespace="bad", instance="d"}', values: 1 0 0 0 0 1 0 0 0 0 1 0 0}
      - {series: 'up{job="paddock", namespace="bad", instance="e"}', values: 1 0 0 0 0 1 0 0 0 0 1 0 0}
      - {series: 'up{job="paddock", namespace="rollout", instance="a"}', values: 1 1 1 0 stale}
      - {series: 'up{job="paddock", namespace="rollout", instance="b"}', values: 1x5 0 stale}
      - {series: 'up{job="paddock", namespace="rollout", instance="c"}', values: _ 0 1x10}
      - {series: 'up{job="paddock", namespace="rollout", instance="d"}', values: _x3 0 1x8}
      - {series: 'up{job="paddock", namespace="all-down", instance="a"}', values: 0x12}
    alert_rule_test:
      - {alertname: PaddockPodsLost, eval_time: 6m}
      - alertname: PaddockPodsLost
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: warning, job: paddock, namespace: bad}
            exp_annotations:
              summary: Some of Paddock's pods are down or missing.
              description: 'Pods that still answer: 3. They hold the polls of the others too.'
              runbook_url: docs/alerts.md#paddockpodslost

  - name: jobs that wait beside idle managers are told from a full set, a bursty one and a busy one
    interval: 1m
    input_series:
      - {series: 'paddock_set_idle_managers{job="paddock", set="bad"}', values: 5x15}
      - {series: 'paddock_set_backlog{job="paddock", set="bad"}', values: 3x15}
      - {series: 'paddock_set_jobs_total{job="paddock", set="bad"}', values: 9x15}
      - {series: 'paddock_set_idle_managers{job="paddock", set="bad-late"}', values: 5x15}
      - {series: 'paddock_set_backlog{job="paddock", set="bad-late"}', values: 0x15}
      - {series: 'paddock_set_job_wait_seconds_bucket{job="paddock", set="bad-late", le="30"}', values: 0+1x15}
      - {series: 'paddock_set_job_wait_seconds_bucket{job="paddock", set="bad-late", le="300"}', values: 0+10x15}
      - {series: 'paddock_set_job_wait_seconds_bucket{job="paddock", set="bad-late", le="+Inf"}', values: 0+10x15}
      - {series: 'paddock_set_jobs_total{job="paddock", set="bad-late"}', values: 0+10x15}
      - {series: 'paddock_set_idle_managers{job="paddock", set="full"}', values: 0x15}
      - {series: 'paddock_set_backlog{job="paddock", set="full"}', values: 50x15}
      - {series: 'paddock_set_job_wait_seconds_bucket{job="paddock", set="full", le="30"}', values: 0x15}
      - {series: 'paddock_set_job_wait_seconds_bucket{job="paddock", set="full", le="300"}', values: 0+10x15}
      - {series: 'paddock_set_job_wait_seconds_bucket{job="paddock", set="full", le="+Inf"}', values: 0+10x15}
      - {series: 'paddock_set_jobs_total{job="paddock", set="full"}', values: 0+10x15}
      - {series: 'paddock_set_idle_managers{job="paddock", set="bursty"}', values: 5 5 0 5 5 0 5 5 0 5 5 0 5 5 0 5}
      - {series: 'paddock_set_job_wait_seconds_bucket{job="paddock", set="bursty", le="30"}', values: 0x15}
      - {series: 'paddock_set_job_wait_seconds_bucket{job="paddock", set="bursty", le="300"}', values: 0+10x15}
      - {series: 'paddock_set_job_wait_seconds_bucket{job="paddock", set="bursty", le="+Inf"}', values: 0+10x15}
      - {series: 'paddock_set_jobs_total{job="paddock", set="bursty"}', values: 0+10x15}
      - {series: 'paddock_set_idle_managers{job="paddock", set="busy"}', values: 5x15}
      - {series: 'paddock_set_backlog{job="paddock", set="busy"}', values: 2x15}
      - {series: 'paddock_set_job_wait_seconds_bucket{job="paddock", set="busy", le="30"}', values: 0+900x15}
      - {series: 'paddock_set_job_wait_seconds_bucket{job="paddock", set="busy", le="300"}', values: 0+1000x15}
      - {series: 'paddock_set_job_wait_seconds_bucket{job="paddock", set="busy", le="+Inf"}', values: 0+1000x15}
      - {series: 'paddock_set_jobs_total{job="paddock", set="busy"}', values: 0+1000x15}
      - {series: 'paddock_set_idle_managers{job="paddock", set="quiet"}', values: 5x15}
      - {series: 'paddock_set_backlog{job="paddock", set="quiet", instance="informed"}', values: 0x15}
      - {series: 'paddock_set_backlog{job="paddock", set="quiet", instance="behind"}', values: 7x15}
      - {series: 'paddock_set_idle_managers{job="paddock", set="all others"}', values: 5x15}
      - {series: 'paddock_set_job_wait_seconds_bucket{job="paddock", set="all others", le="30"}', values: 0x15}
      - {series: 'paddock_set_job_wait_seconds_bucket{job="paddock", set="all others", le="300"}', values: 0+10x15}
      - {series: 'paddock_set_job_wait_seconds_bucket{job="paddock", set="all others", le="+Inf"}', values: 0+10x15}
      - {series: 'paddock_set_jobs_total{job="paddock", set="all others"}', values: 0+10x15}
    alert_rule_test:
      - {alertname: PaddockJobsWaitWhileIdle, eval_time: 4m}
      - alertname: PaddockJobsWaitWhileIdle
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: warning, job: paddock, set: bad}
            exp_annotations:
              summary: Jobs wait although managers that could take them are idle.
              description: The set bad has capacity to spare, so look at GitLab and Redis. Start with paddock status.
              runbook_url: docs/alerts.md#paddockjobswaitwhileidle
          - exp_labels: {severity: warning, job: paddock, set: bad-late}
            exp_annotations:
              summary: Jobs wait although managers that could take them are idle.
              description: The set bad-late has capacity to spare, so look at GitLab and Redis. Start with paddock status.
              runbook_url: docs/alerts.md#paddockjobswaitwhileidle

  - name: a saving that is lost is told from none to be had, and from a few managers beside many that share
    interval: 5m
    input_series:
      - {series: 'paddock_searches_total{job="paddock", namespace="bad"}', values: 0+1000x9}
      - {series: 'paddock_searches_unshared_total{job="paddock", namespace="bad", cause="no-recall"}', values: 0+900x9}
      - {series: 'paddock_searches_spared_total{job="paddock", namespace="bad"}', values: 0x9}
      - {series: 'paddock_searches_total{job="paddock", namespace="lone"}', values: 0+1000x9}
      - {series: 'paddock_searches_unshared_total{job="paddock", namespace="lone", cause="no-recall"}', values: 0x9}
      - {series: 'paddock_searches_spared_total{job="paddock", namespace="lone"}', values: 0x9}
      - {series: 'paddock_searches_total{job="paddock", namespace="mixed"}', values: 0+1000x9}
      - {series: 'paddock_searches_unshared_total{job="paddock", namespace="mixed", cause="pinned"}', values: 0+500x9}
      - {series: 'paddock_searches_spared_total{job="paddock", namespace="mixed"}', values: 0+4000x9}
    alert_rule_test:
      - {alertname: PaddockSharingSavesNothing, eval_time: 30m}
      - alertname: PaddockSharingSavesNothing
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, job: paddock, namespace: bad}
            exp_annotations:
              summary: Sharing is on, but managers search for themselves.
              description: Sharing could save 90% of GitLab's searches. See whether the balancer passes User-Agent on.
              runbook_url: docs/alerts.md#paddocksharingsavesnothing

  - name: connections are compared with their own pod's limit
    interval: 1m
    input_series:
      - {series: 'paddock_connections{job="paddock", instance="bad"}', values: 900x12}
      - {series: 'paddock_connection_limit{job="paddock", instance="bad"}', values: 1000x12}
      - {series: 'paddock_connections{job="paddock", instance="large"}', values: 900x12}
      - {series: 'paddock_connection_limit{job="paddock", instance="large"}', values: 9000x12}
    alert_rule_test:
      - alertname: PaddockNearConnectionLimit
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, job: paddock, instance: bad}
            exp_annotations:
              summary: Paddock is close to its limit of connections.
              description: Add pods, or raise the limit on open files of bad.
              runbook_url: docs/alerts.md#paddocknearconnectionlimit

  - name: Paddock is down when no pod answers, and when no pod is left
    interval: 1m
    input_series:
      - {series: 'up{job="paddock", instance="first"}', values: 0x11 stale}
      - {series: 'up{job="paddock", instance="second"}', values: 1x5 0x5 stale}
    alert_rule_test:
      - {alertname: PaddockDown, eval_time: 5m}
      - alertname: PaddockDown
        eval_time: 10m
        exp_alerts: &down
          - exp_labels: {severity: critical, job: paddock}
            exp_annotations:
              summary: No Paddock answers Prometheus.
              description: Unless the balancer falls back, no runner gets a job. Hand the route back to Workhorse.
              runbook_url: docs/alerts.md#paddockdown
      - {alertname: PaddockDown, eval_time: 20m, exp_alerts: *down}

  - name: no poll on any pod is told from one idle pod
    interval: 1m
    input_series:
      - {series: 'paddock_polls_total{job="paddock", namespace="bad", outcome="expired"}', values: 0+100x4 500x20}
      - {series: 'paddock_polls_total{job="paddock", namespace="fine", instance="idle", outcome="expired"}', values: 0x25}
      - {series: 'paddock_polls_total{job="paddock", namespace="fine", instance="busy", outcome="expired"}', values: 0+1x25}
    alert_rule_test:
      - {alertname: PaddockNoPolls, eval_time: 15m}
      - alertname: PaddockNoPolls
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: warning, job: paddock, namespace: bad}
            exp_annotations:
              summary: No poll reaches Paddock.
              description: Unless the route was handed back, check its host, path and weight.
              runbook_url: docs/alerts.md#paddocknopolls

  - name: one burst of refusals is told from the stale runners that every GitLab has
    interval: 1m
    input_series:
      - {series: 'paddock_gitlab_answers_total{job="paddock", namespace="bad", status="403"}', values: 0x19 900x25}
      - {series: 'paddock_polls_total{job="paddock", namespace="bad", outcome="expired"}', values: 0+1000x45}
      - {series: 'paddock_gitlab_answers_total{job="paddock", namespace="stale", status="403"}', values: 0+3x45}
      - {series: 'paddock_gitlab_answers_total{job="paddock", namespace="stale", status="204"}', values: 0+997x45}
      - {series: 'paddock_polls_total{job="paddock", namespace="stale", outcome="expired"}', values: 0+1000x45}
      - {series: 'paddock_gitlab_answers_total{job="paddock", namespace="small", status="403"}', values: 0x19 3x25}
      - {series: 'paddock_polls_total{job="paddock", namespace="small", outcome="expired"}', values: 0+2x45}
    alert_rule_test:
      - {alertname: PaddockRunnersRefused, eval_time: 19m}
      - alertname: PaddockRunnersRefused
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: warning, job: paddock, namespace: bad}
            exp_annotations:
              summary: GitLab refuses many runners.
              description: Polls get 403 or 429. The command paddock runners shows whose.
              runbook_url: docs/alerts.md#paddockrunnersrefused
      - {alertname: PaddockRunnersRefused, eval_time: 40m}

  - name: jobs handed back add up over pods, and a rare one is no alert
    interval: 1m
    input_series:
      - {series: 'paddock_jobs_handed_back_total{job="paddock", namespace="bad", instance="a", result="ok"}', values: 0x9 4x10}
      - {series: 'paddock_jobs_handed_back_total{job="paddock", namespace="bad", instance="b", result="ok"}', values: 0x14 4x5}
      - {series: 'paddock_jobs_handed_back_total{job="paddock", namespace="rare", result="ok"}', values: 0x9 2x10}
    alert_rule_test:
      - {alertname: PaddockJobsHandedBack, eval_time: 12m}
      - alertname: PaddockJobsHandedBack
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: paddock, namespace: bad}
            exp_annotations:
              summary: Runners keep leaving just as they get a job.
              description: GitLab retries those jobs, but only twice. Check the timeouts of the balancer.
              runbook_url: docs/alerts.md#paddockjobshandedback

  - name: a lasting queue at the gate is told from a herd, from no gate, and from a GitLab that fails
    interval: 1m
    input_series:
      - {series: 'gitlab_workhorse_queueing_waiting{job="paddock", instance="bad", queue_name="ci_api_job_requests"}', values: 20x20}
      - {series: 'paddock_gate_bound{job="paddock", instance="bad"}', values: 4x20}
      - {series: 'gitlab_workhorse_queueing_waiting{job="paddock", instance="failing", queue_name="ci_api_job_requests"}', values: 20x20}
      - {series: 'paddock_gate_bound{job="paddock", instance="failing"}', values: 4x20}
      - {series: 'paddock_gitlab_answers_total{job="paddock", instance="failing", status="5xx"}', values: 0+60x20}
      - {series: 'paddock_gitlab_answers_total{job="paddock", instance="failing", status="204"}', values: 0x20}
      - {series: 'gitlab_workhorse_queueing_waiting{job="paddock", instance="herd", queue_name="ci_api_job_requests"}', values: 0x9 3000 0x10}
      - {series: 'paddock_gate_bound{job="paddock", instance="herd"}', values: 16x20}
      - {series: 'gitlab_workhorse_queueing_waiting{job="paddock", instance="unbounded", queue_name="ci_api_job_requests"}', values: 0x20}
      - {series: 'paddock_gate_bound{job="paddock", instance="unbounded"}', values: 0x20}
    alert_rule_test:
      - {alertname: PaddockPumaSaturated, eval_time: 9m}
      - alertname: PaddockPumaSaturated
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, job: paddock, instance: bad}
            exp_annotations:
              summary: More polls wait at the gate than it admits.
              description: Jobs start later on bad. Add Puma capacity.
              runbook_url: docs/alerts.md#paddockpumasaturated

  - name: memory is compared with its own pod's limit
    interval: 1m
    input_series:
      - {series: 'paddock_memory_used_bytes{job="paddock", instance="bad"}', values: 600x12}
      - {series: 'paddock_memory_limit_bytes{job="paddock", instance="bad"}', values: 1000x12}
      - {series: 'paddock_memory_used_bytes{job="paddock", instance="large"}', values: 600x12}
      - {series: 'paddock_memory_limit_bytes{job="paddock", instance="large"}', values: 2000x12}
    alert_rule_test:
      - {alertname: PaddockNearMemoryLimit, eval_time: 9m}
      - alertname: PaddockNearMemoryLimit
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, job: paddock, instance: bad}
            exp_annotations:
              summary: Paddock is close to its memory budget.
              description: Add pods, or raise the memory limit of bad.
              runbook_url: docs/alerts.md#paddocknearmemorylimit

  - name: a listing that keeps failing is told from one that failed while GitLab restarted
    interval: 1m
    input_series:
      - {series: 'paddock_listing_up{job="paddock", instance="bad"}', values: 1 0x20}
      - {series: 'paddock_listing_up{job="paddock", instance="back"}', values: 1 0x9 1x10}
    alert_rule_test:
      - {alertname: PaddockListingFails, eval_time: 14m}
      - alertname: PaddockListingFails
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, job: paddock, instance: bad}
            exp_annotations:
              summary: Paddock cannot list GitLab's runners.
              description: Runner sets save no searches on bad. Its log says why; the API token may have expired.
              runbook_url: docs/alerts.md#paddocklistingfails

  - name: a failed reload counts until one succeeds
    interval: 1m
    input_series:
      - {series: 'paddock_config_last_reload_successful{job="paddock", instance="bad"}', values: 1 0x9 1x5}
      - {series: 'paddock_config_last_reload_successful{job="paddock", instance="mended"}', values: 1 0 0 1x12}
    alert_rule_test:
      - {alertname: PaddockReloadFailed, eval_time: 4m}
      - alertname: PaddockReloadFailed
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, job: paddock, instance: bad}
            exp_annotations:
              summary: Paddock refused its new settings.
              description: bad runs on the old ones, and would not start again. Its log names the fault.
              runbook_url: docs/alerts.md#paddockreloadfailed
      - {alertname: PaddockReloadFailed, eval_time: 12m}

  - name: a certificate with six days left is told from a renewed one
    interval: 1m
    input_series:
      - {series: 'paddock_tls_certificate_expiry_timestamp_seconds{job="paddock", instance="bad"}', values: 518400x12}
      - {series: 'paddock_tls_certificate_expiry_timestamp_seconds{job="paddock", instance="renewed"}', values: 518400x4 7776000x8}
    alert_rule_test:
      - {alertname: PaddockCertificateExpiring, eval_time: 9m}
      - alertname: PaddockCertificateExpiring
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, job: paddock, instance: bad}
            exp_annotations:
              summary: A certificate that Paddock serves ends soon.
              description: Renew the files that bad reads. It needs no restart.
              runbook_url: docs/alerts.md#paddockcertificateexpiring
