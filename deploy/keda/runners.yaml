# Has KEDA scale a Deployment of gitlab-runner to the jobs that its runner set is running or has
# queued. Change the Deployment, Prometheus's address, `threshold` and both selectors in the query.
# docs/metrics.md explains the backlog.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: gitlab-runner
spec:
  scaleTargetRef:
    name: gitlab-runner
  # Paddock learns of a set from its polls, and forgets one that has no managers.
  minReplicaCount: 1
  maxReplicaCount: 20
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        # Kubernetes may stop a manager that is running jobs. Give its pod a grace period as long as
        # the longest job, and stop it with SIGQUIT, on which it finishes them.
        scaleDown:
          stabilizationWindowSeconds: 900
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus-operated.monitoring:9090
        # The jobs that one manager runs at once: its `concurrent`.
        threshold: "10"
        # While no pod of Paddock knows the backlog, the number of managers stays as it is.
        ignoreNullValues: "false"
        # The running jobs come from the runners' own metrics. Without them, managers would be
        # removed as soon as they had emptied the queue.
        query: |
          min(paddock_set_backlog{job="paddock", set="instance [docker, linux] untagged"})
            + (sum(gitlab_runner_jobs{job="gitlab-runner"}) or vector(0))
