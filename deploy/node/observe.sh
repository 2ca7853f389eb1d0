# What the cluster, the pods and the load have to say.

paddock_pods=app.kubernetes.io/name=paddock
workhorse_pod=app=webservice
parked='gitlab_workhorse_builds_register_handler_open{state="watching"}'

# pods SELECTOR FILTER: applies a jq filter to the list of those pods.
pods() {
  kubectl get pods --selector "$1" --output json | jq --raw-output ".items | $2"
}

ready_pods() {
  pods $paddock_pods '.[] | select(any(.status.conditions[]?; .type == "Ready" and .status == "True")) | .metadata.name'
}

# has_settled COUNT: that many pods are ready, and there is no other.
has_settled() {
  (($(pods $paddock_pods length) == $1 && $(ready_pods | wc -l) == $1))
}

# total SELECTOR SERIES: its sum over those pods, and over any labels that it leaves out.
total() {
  local ip
  for ip in $(pods "$1" '.[].status.podIP | values'); do
    curl --silent --max-time 5 "http://$ip:9292/metrics" || true
  done | awk -v series="$2" '$1 == series || index($1, series "{") == 1 { sum += $2 } END { printf "%.0f\n", sum }'
}

has_counted() {
  (($(total $paddock_pods "$1") > 0))
}

# polls_are CONDITION: of `paddock` and `workhorse`, the polls that each holds.
polls_are() {
  paddock=$(total $paddock_pods "$parked") workhorse=$(total $workhorse_pod "$parked")
  echo "Paddock holds $paddock polls, and Workhorse $workhorse"
  (($1))
}

# Prints each pod that has ended: its name, its exit status, when it was told to go, and its container.
watch_deletions() {
  while true; do
    kubectl get pods --selector $paddock_pods --watch --output json
  done | jq --null-input --unbuffered --raw-output '
    foreach (inputs | select(.metadata.deletionTimestamp)) as $pod ({};
      $pod.metadata.name as $name
      | $pod.status.containerStatuses[0].state.terminated as $ending
      | .told[$name] //= now
      | .line = (if $ending and (.ended[$name] | not) then [$name, $ending.exitCode, .told[$name], $ending.containerID] else null end)
      | .ended[$name] //= $ending;
      .line | values | @tsv)'
}

# Prints name, exit status and seconds to exit. The moment comes from containerd, since the kubelet
# reports only after it has also taken the pod's network down.
watch_exits() {
  local name status told container exited
  ctr --namespace k8s.io events 'topic=="/tasks/exit"' >/run/task-exits &
  watch_deletions | while read -r name status told container; do
    exited=$(grep -o '{.*' /run/task-exits | jq --raw-output --arg id "${container#*//}" 'select(.id == $id).exited_at')
    printf '%s\t%s\t%.1f\n' "$name" "$status" "$(jq --null-input "$(date --date "$exited" +%s.%3N) - $told")"
  done
}

# requests NAME: what that load saw. GitLab says 409 to a runner that lost a race for a job.
requests() {
  jq --raw-output '.cases[0].observed
    | [.polls, .other_requests] as $all
    | ([$all[].statuses | to_entries[] | select(.key | tonumber >= 400 and . != "409")] + [$all[].transport_errors | to_entries[]]) as $failed
    | "Requests: \([$all[][][]] | add), of which polls \([.polls[][]] | add)",
      "Failed:   \([$failed[].value] | add // 0)\($failed | map(select(.value > 0) | ", \(.key): \(.value)") | add // "")",
      (.jobs | "Jobs:     \(.queued) queued, \(.received) received, \(.lost) lost, \(.duplicated) duplicated")
  ' "/run/out/$1/results.json"
}
