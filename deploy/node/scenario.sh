# What is done to the chart's pods, and what must be true after each step.

chart=deploy/helm/paddock
exits=/run/out/exits.log
reported=0
on_paddock='paddock > 0 && workhorse == 0'
on_workhorse='paddock == 0 && workhorse > 0'
on_both='paddock * 4 > workhorse && workhorse * 4 > paddock'

upgrade() {
  quietly helm upgrade paddock $chart --reuse-values --set "$@"
}

settle() {
  quietly kubectl rollout status deployment/paddock --timeout 10m
  await "$1 pods to be ready" has_settled "$1"
}

# report STEP CONDITION: waits until the polls are where they belong, and says which pods have ended.
report() {
  await "the polls to move ($2)" polls_are "$2"
  local lines
  mapfile -t -s "$reported" lines < <(cut -f 3 $exits)
  reported=$((reported + ${#lines[@]}))
  printf '%-28s %8s %10s   %s\n' "$1" "$paddock" "$workhorse" "${lines[*]}"
}

install_chart() {
  # With no metrics server, the autoscaler could not work. Small requests let any machine fit the pods.
  quietly helm install paddock $chart \
    --set "image.tag=node,redis.url=$redis_url,trustedProxies={$node_ip}" \
    --set route.kind=none,route.host=localhost \
    --set "replicas=$pods,autoscaling.enabled=false,resources.requests.cpu=10m"
  settle "$pods"
}

move_to_paddock() {
  report "installed, with no route" "$on_workhorse"
  upgrade route.kind=ingress --set-string "route.runners={$(seq --separator , --format %08g 20)}"
  # Longer than Workhorse's stand-in holds a poll, so that what it holds came by this route.
  sleep 12
  report "20 named runners" "paddock == 20 * managers && workhorse > 0"
  upgrade route.runners=,route.weight=50
  sleep 12
  report "route at weight 50" "$on_both"
  upgrade route.weight=100,route.ingress.className=traefik
  report "route at weight 100" "$on_paddock"
}

look_inside() {
  await "a recalled poll" has_counted 'paddock_polls_total{outcome="recalled"}'
  await "a spared search" has_counted paddock_searches_spared_total
  local limit
  limit=$(total $paddock_pods paddock_memory_limit_bytes)
  ((limit == pods * 512 << 20)) || fail "limits.memory is $((limit / pods)) bytes, and not the container's 512 MiB"
  quietly kubectl exec deployment/paddock -- paddock check --connect --config /etc/paddock/paddock.toml
  await "every pod's status" have_all_answered
  kubectl exec deployment/paddock -- paddock runners &>/run/out/runners.log || fail "$(</run/out/runners.log)"
}

have_all_answered() {
  local answered
  answered=$(kubectl exec deployment/paddock -- paddock status --json | grep -c '"phase": "serving"')
  ((answered == pods))
}

have_reloaded() {
  (($(total $paddock_pods 'paddock_config_reloads_total{result="ok"}') >= pods))
}

change_a_setting() {
  local before started=$SECONDS
  before=$(ready_pods)
  upgrade settings.gate.concurrency=48
  await "each pod to follow its file" have_reloaded
  (($(total $paddock_pods gitlab_workhorse_queueing_limit) == 48 * pods)) || fail "the new setting is not in use"
  [[ $(ready_pods) == "$before" ]] || fail "a setting that can be reloaded replaced a pod"
  report "setting applied in $((SECONDS - started)) s" "$on_paddock"
}

replace_pods() {
  local replaced victim
  for ((replaced = 0; replaced < replacements; replaced += pods)); do
    quietly kubectl rollout restart deployment/paddock
    settle "$pods"
    report "restart, to $((replaced + pods)) replaced" "$on_paddock"
  done

  upgrade "replicas=$((pods + 2))"
  settle $((pods + 2))
  report "scaled up by 2" "$on_paddock"
  upgrade "replicas=$pods"
  settle "$pods"
  report "scaled down by 2" "$on_paddock"

  victim=$(pods $paddock_pods '.[0].metadata.name')
  jq --null-input --arg name "$victim" '{apiVersion: "policy/v1", kind: "Eviction", metadata: {$name}}' >/run/eviction.json
  quietly kubectl create --raw "/api/v1/namespaces/gitlab/pods/$victim/eviction" --filename /run/eviction.json
  settle "$pods"
  report "one pod evicted" "$on_paddock"
}

has_failed_probes() {
  kubectl get events --field-selector reason=Unhealthy --output json |
    jq --exit-status --arg address "$1" 'any(.items[]; .count >= 3 and (.message | startswith("Startup") and contains($address)))'
}

try_wrong_puma() {
  local before
  before=$(ready_pods)
  upgrade "gitlab.pumaUrl=http://$node_ip:8089"
  await "the new pod's start-up probe to name the wrong address" has_failed_probes "$node_ip:8089"
  [[ $(ready_pods) == "$before" ]] || fail "a pod that cannot reach Puma became ready, or took an old one's place"
  upgrade gitlab.pumaUrl=
  settle "$pods"
  report "wrong Puma: never ready" "$on_paddock"
}

judge() {
  local verdict=0
  end_load || verdict=$?
  echo
  requests load
  sort -n -k 3 $exits | awk '{ seconds[NR] = $3 } END {
    printf "Exits:    %d pods; median %s s, longest %s s\n", NR, seconds[int((NR + 1) / 2)], seconds[NR] }'
  ((verdict == 0)) || fail "$(</run/out/load.log)"
  (($(wc -l <$exits) > replacements)) || fail "some pods' exits were not seen"
  awk '$2 != 0 { print $1 " exited with " $2; failed = 1 } END { exit failed }' $exits >&2
}

# The same node, chart and load must be able to fail, or their passing would prove nothing.
run_control() {
  echo $'\nControl: a shell as PID 1, and a grace period shorter than a poll'
  upgrade image.repository=paddock-in-shell,replicas=2,route.kind=ingress
  settle 2
  # With no job to wake them, the polls stay for longer than the grace period.
  jobs_per_second=0 start_load control
  await "the polls to park" polls_are "$on_paddock"
  quietly kubectl delete pod "$(pods $paddock_pods '.[0].metadata.name')"
  end_load || true
  requests control
  jq --exit-status '.cases[0].observed.polls.statuses["502"] > 0' /run/out/control/results.json >/dev/null ||
    fail "the control gave no 502"
}

try_outages() {
  local before deadline
  kill "$redis"
  upgrade "replicas=3,extraEnv[0].name=PADDOCK_REDIS,extraEnv[0].value=$redis_url"
  settle 3
  before=$(ready_pods)
  kill "$rails"
  # Longer than the readiness probe takes to give up.
  for ((deadline = SECONDS + 12; SECONDS < deadline; )); do
    [[ $(ready_pods) == "$before" ]] || fail "an outage made a running pod unready"
    sleep 1
  done
  echo $'\nWithout Redis a new pod became ready, and without GitLab too, all stayed so.'
}

run_scenario() {
  local answered bypassed
  install_chart
  watch_exits >$exits 2>/run/out/watch.log &
  start_load load
  printf '\n%-28s %19s\n%-28s %8s %10s   %s\n' "" "Polls parked on" Step Paddock Workhorse "Each pod's seconds to exit"
  move_to_paddock
  answered=$(total $workhorse_pod paddock_polls_total)
  look_inside
  change_a_setting
  replace_pods
  try_wrong_puma
  bypassed=$(($(total $workhorse_pod paddock_polls_total) - answered))
  upgrade route.kind=none
  report "route moved back" "$on_workhorse"
  judge
  echo "Polls that reached Workhorse while Paddock had the route: $bypassed"
  ((answered > 0 && bypassed == 0))
  run_control
  try_outages
}
