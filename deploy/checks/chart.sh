# What can be learnt of the chart without a cluster.
source deploy/checks/common.sh

# query NAME KIND FILTER: applies a jq filter to the objects of one kind that were rendered as NAME.
query() {
  jq --raw-output --compact-output ".[] | select(.kind == \"$2\") | $3" "$scratch/$1.json"
}

# Lays out the pod's config volume as the kubelet would, and has Paddock read it.
check_config() {
  local volume=$scratch/$1 file
  mkdir "$volume"
  for file in $(query "$1" Deployment '.spec.template.spec.volumes[0].projected.sources[].secret.items[]?.path'); do
    echo password >"$volume/$file"
  done
  query "$1" ConfigMap '.data["paddock.toml"] | values' | sed "s|/etc/paddock|$volume|" >"$volume/paddock.toml"
  succeeds "$1: paddock check" paddock check --config "$volume/paddock.toml"
}

# The drain's delay and timeout, and the grace period.
drain() {
  sed -n 's/^drain\.[a-z]* = "\(.*\)"/\1/p' "$scratch/$1/paddock.toml" | tr '\n' ' '
  query "$1" Deployment .spec.template.spec.terminationGracePeriodSeconds
}

for name in "${!presets[@]}"; do
  read -ra values <<<"${presets[$name]}"
  succeeds "$name: helm lint" helm lint --strict "$chart" "${values[@]}"
  render paddock "${values[@]}" >"$scratch/$name.json"
  check_config "$name"
  expect "$name: no preStop hook or finalizer holds a pod" \
    "$(jq '[.. | objects | select(has("preStop") or has("finalizers"))] | length' "$scratch/$name.json")" 0
done

render paddock --set drain.delaySeconds=3600,drain.workSeconds=82800,poll.durationSeconds=240 >"$scratch/longest.json"
check_config longest

expect "the default grace period is 15 s" "$(drain default)" "5s 13s 15"
expect "a slow balancer lengthens all three" "$(drain slow-balancer)" "70s 78s 80"
expect "the presets combine" "$(drain combined)" "70s 3670s 3672"

expect "the chart is for this version of Paddock" "paddock $(yq .appVersion "$chart/Chart.yaml")" "$(paddock --version)"
expect "a rollout takes no pod away first" "$(query default Deployment .spec.strategy.rollingUpdate.maxUnavailable)" 0
expect "the password comes from GitLab's Secret" \
  "$(query default Deployment '.spec.template.spec.volumes[0].projected.sources[1].secret | [.name, .items[0].key]')" \
  '["gitlab-redis-secret","secret"]'

path='.spec.rules[].http.paths[] | "\(.pathType) \(.path)"'
expect "the Ingress takes the poll path alone" "$(query default Ingress "$path")" "Exact /api/v4/jobs/request"
expect "the path follows the URL root" "$(query options Ingress "$path")" "Exact /gitlab/api/v4/jobs/request"
expect "all traffic means every path" "$(query all-traffic Ingress "$path")" "Prefix /"

nginx='.metadata.annotations | [.["nginx.ingress.kubernetes.io/" + ("proxy-read-timeout", "upstream-hash-by")]]'
expect "the Ingress outwaits a poll" "$(query default Ingress "$nginx")" '["600",null]'
expect "the Ingress can hash" "$(query options Ingress "$nginx")" '["600","$http_runner_token"]'

render paddock --set route.kind=httproute,autoscaling.enabled=false,drain.delaySeconds=6 >"$scratch/gateway.json"
expect "an HTTPRoute takes the poll path alone, and outwaits a poll" \
  "$(query gateway HTTPRoute '.spec.rules[] | [.matches[].path | .type, .value] + [.timeouts.request]')" \
  '["Exact","/api/v4/jobs/request","600s"]'
render paddock --set 'route.kind=httproute,route.traffic=all,route.httproute.parentRefs[0].name=own' >"$scratch/gateway-all.json"
expect "with all traffic, it cuts no transfer short" \
  "$(query gateway-all HTTPRoute '.spec | [.parentRefs[].name, .rules[].matches[].path.type, .rules[].timeouts.request]')" \
  '["own","PathPrefix","0s"]'
expect "it replaces the Ingress" "$(query gateway Ingress .kind)" ""
expect "replicas are set only without an autoscaler" \
  "$(query gateway Deployment .spec.replicas) $(query default Deployment .spec.replicas)" "2 null"

render paddock --set route.kind=none >"$scratch/unrouted.json"
expect "moving the route restarts no pod" "$(query unrouted Deployment .spec)" "$(query default Deployment .spec)"
checksum='.spec.template.metadata.annotations["checksum/config"]'
succeeds "a new config restarts the pods" test "$(query gateway Deployment "$checksum")" != "$(query default Deployment "$checksum")"

expect "shared labels reach the metrics" "$(query options ServiceMonitor .spec.podTargetLabels)" '["app","stage"]'
expect "the dashboard survives templating" \
  "$(query options ConfigMap '.data["paddock.json"] | values | fromjson')" "$(jq -c . "$chart/files/dashboard.json")"
query options PrometheusRule .spec >"$scratch/rules.yaml"
succeeds "the rendered rules parse" promtool check rules "$scratch/rules.yaml"
expect "every rule is narrowed to the release" \
  "$(jq '[.groups[].rules[].expr | scan("\\{[^}]*")] | all(contains("namespace=\"gitlab\""))' "$scratch/rules.yaml")" true

while read -r words values; do
  refused "$words" helm template paddock "$chart" --set "$values"
done <<'END'
terminationGracePeriodSeconds terminationGracePeriodSeconds=5
drain.workSeconds             settings.drain.timeout=60s
durationSeconds               poll.durationSeconds=600
redis.password.secret         settings.redis.password=hunter2
ConfigMap                     redis.url=redis://:hunter2@redis
sentinel                      redis.sentinel.master=primary
trustedProxies                trustedProxies={gitlab.example.com}
app.kubernetes.io/instance    sharedLabels.app\.kubernetes\.io/instance=other
gitlab.com/webservice-name    sharedLabels.gitlab\.com/webservice-name=default
together                      sharedLabels.app=webservice,sharedLabels.release=gitlab
HTTPRoute                     route.kind=httproute,route.ingress.hashByRunnerToken=true
Runner-Token                  route.traffic=all,route.ingress.hashByRunnerToken=true
parentRefs                    route.kind=httproute,route.traffic=all
maxReplicas                   replicas=11
END
