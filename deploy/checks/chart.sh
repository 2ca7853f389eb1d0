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
  query "$1" ConfigMap '.data["jobs-pool.toml"] | values' >"$volume/jobs-pool.toml"
  succeeds "$1: the start-up probe's file" paddock check --config "$volume/jobs-pool.toml"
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

# Chart 0.1.0's values, as files and as the only defaults, which is what --reuse-values leaves.
released=deploy/checks/released
cp -r "$chart" "$scratch/reused"
cp "$released/values.yaml" "$scratch/reused"
for file in "$released"/*.yaml; do
  name=released-$(basename "$file" .yaml)
  render paddock --values "$file" >"$scratch/$name.json"
  check_config "$name"
  expect "$name: the same under --reuse-values" "$(chart=$scratch/reused render paddock --values "$file")" "$(<"$scratch/$name.json")"
done
expect "the defaults are those of 0.1.0" "$(<"$scratch/released-values.json")" "$(<"$scratch/default.json")"
expect "a new preset needs no new default" \
  "$(chart=$scratch/reused render paddock --values "$chart/values-envoy-gateway.yaml")" "$(<"$scratch/envoy-gateway.json")"

# rendered VALUES KIND FILTER
rendered() {
  render paddock --set "$1" >"$scratch/latest.json"
  query latest "$2" "$3"
}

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

expect "Envoy holds more than 1,024 polls, closes first, and hashes" \
  "$(query envoy-gateway BackendTrafficPolicy '.spec | [.targetRefs[].name, ([.circuitBreaker[]] | length, min),
    .timeout.http.connectionIdleTimeout, .loadBalancer.consistentHash.headers[].name]')" \
  '["paddock",3,1000000,"60s","Runner-Token","Private-Token"]'
expect "GitLab's Prometheus finds the admin port, under the alerts' job" \
  "$(query envoy-gateway Deployment '.spec.template.metadata | [.labels.job, .annotations["gitlab.com/prometheus_" + ("scrape", "port")]]')" \
  '["paddock","true","9292"]'

expect "recall and sharing reach Paddock" "$(grep -e on_wake -e share "$scratch/recall/paddock.toml" | xargs)" \
  "poll.on_wake = recall poll.share_searches = 1800s"

trial=route.kind=httproute,route.httproute.envoy.enabled=true,route.weight
backends='[.spec.rules[].backendRefs[] | "\(.name):\(.port)=\(.weight)"] | join(" ")'
expect "an HTTPRoute splits by weight" "$(rendered $trial=10 HTTPRoute "$backends")" "paddock:8282=10 gitlab-webservice-default:8181=90"
expect "and no hash undoes the split" "$(query latest BackendTrafficPolicy .spec.loadBalancer)" null
expect "a weight of 0 is not the default" "$(rendered $trial=0 HTTPRoute "$backends")" "paddock:8282=0 gitlab-webservice-default:8181=100"
expect "a canary Ingress has a main one, on a Service that no other route uses" \
  "$(query canary Ingress '[.spec.rules[].http.paths[] | .path, .backend.service.name]
    + [.metadata.annotations["nginx.ingress.kubernetes.io/" + ("canary", "canary-weight", "upstream-hash-by")]]' | sort)" \
  '["/api/v4/jobs/request","paddock","true","10","$http_runner_token"]
["/api/v4/jobs/request","paddock-rest","false",null,null]'
expect "a new weight restarts no pod" "$(query canary Deployment .spec)" "$(query default Deployment .spec)"

pod=.spec.template.spec
expect "only the start-up probe depends on GitLab" \
  "$(query default Deployment "$pod.containers[0] | [.startupProbe.exec.command[-1], (.readinessProbe, .livenessProbe).httpGet.path]")" \
  '["/etc/paddock/jobs-pool.toml","/readyz","/livez"]'
expect "a draining pod is unready within half of its drain delay" \
  "$(query default Deployment "$pod.containers[0].readinessProbe | .periodSeconds * .failureThreshold <= 5 / 2")" true
expect "the start-up probe tries the jobs pool with its own settings, and no Redis" \
  "$(cut -d ' ' -f 1 "$scratch/options/jobs-pool.toml" | xargs)" "jobs_upstream.urls relative_url_root jobs_upstream.connect_timeout"
expect "it can be turned off" "$(rendered gitlab.checkAtStart=false Deployment "$pod.containers[0].startupProbe.httpGet.path")" /livez

while read -r polls values; do
  expect "$values parks $polls" \
    "$(rendered "$values" ConfigMap '[.data["paddock.toml"] | scan("parked_polls = (.*)")[]] | join(",")')" "${polls#default}"
done <<'END'
51200   replicas=2
153600  resources.limits.memory=1.5Gi
95367   resources.limits.memory=1G
25600   resources.limits.memory=268435456
7       settings.limits.parked_polls=7
default resources.limits=null
END

digest=sha256:$(printf %064d 0)
while read -r image values; do
  expect "the image is $image" "$(rendered "$values" Deployment "$pod.containers[0].image")" "$image"
done <<END
paddock@$digest                  image.digest=$digest,image.tag=old
mirror.test/team/paddock:v1      global.imageRegistry=mirror.test,image.repository=team/paddock,image.tag=v1
mirror.test/hub/team/paddock:v1  global.imageRegistry=mirror.test/hub/,image.repository=origin.test:5000/team/paddock,image.tag=v1
END

expect "the pod takes its account, sidecars and environment" \
  "$(query options Deployment "$pod | [.serviceAccountName, (.initContainers, .containers, .containers[0].env)[].name]")" \
  '["paddock","mesh","paddock","logs","SSL_CERT_FILE"]'
expect "an account is made only on request" \
  "$(rendered serviceAccount.name=own Deployment "$pod.serviceAccountName") $(query latest ServiceAccount .kind)$(query options ServiceAccount .metadata.name)" \
  "own paddock"
expect "pod labels reach the pod alone" \
  "$(query options Deployment '[.spec.template.metadata.labels, .metadata.labels, .spec.selector.matchLabels | .team]')" '["ci",null,null]'
expect "a spread is hard only where required" \
  "$(query options Deployment "[$pod.topologySpreadConstraints[].whenUnsatisfiable]")" '["DoNotSchedule","ScheduleAnyway"]'
expect "with an admin token, one name has every pod" \
  "$(query options Service 'select(.spec.clusterIP == "None") | .metadata.name') $(grep admin_token "$scratch/options/paddock.toml")" \
  "paddock-pods admin_token_file = \"$scratch/options/admin-token\""
ports='.spec | [.ingress, .egress | map([.ports[]?.port])]'
expect "the network policy opens DNS, Puma, its own pods and what it is told" \
  "$(query options NetworkPolicy "$ports")" '[[[8282],[9292]],[[53,53],[8080],[9292],[6379,26379]]]'
expect "by default it closes the admin port, and does not cut Redis off" \
  "$(rendered 'networkPolicy.enabled=true,networkPolicy.from[0].ipBlock.cidr=10.0.0.0/8' NetworkPolicy "$ports")" '[[[8282]],[[]]]'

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
together                      sharedLabels.app=webservice,podLabels.release=gitlab
podLabels                     podLabels.app\.kubernetes\.io/name=other
onWake=recall                 poll.shareSearchesSeconds=300
weight                        route.weight=101
digest                        image.digest=latest
networkPolicy.from            networkPolicy.enabled=true
matchLabels                   networkPolicy.from[0].matchLabels.app=nginx
END
