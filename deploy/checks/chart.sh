# What can be learnt of the chart without a cluster.
source deploy/checks/common.sh

# The drain's delay and timeout, and the grace period.
drain() {
  sed -n 's/^drain\.[a-z]* = "\(.*\)"/\1/p' "$scratch/$1/paddock.toml" | tr '\n' ' '
  query "$1" Deployment .spec.template.spec.terminationGracePeriodSeconds
}

for name in "${!presets[@]}"; do
  read -ra values <<<"${presets[$name]}"
  succeeds "$name: helm lint" helm lint --strict "$chart" --values "$required" "${values[@]}"
  render paddock "${values[@]}" >"$scratch/$name.json"
  check_config "$name"
  expect "$name: no preStop hook or finalizer holds a pod" \
    "$(jq '[.. | objects | select(has("preStop") or has("finalizers"))] | length' "$scratch/$name.json")" 0
done

render paddock --set drain.delaySeconds=3600,drain.workSeconds=82800,poll.durationSeconds=240 >"$scratch/longest.json"
check_config longest

render paddock --set poll.durationSeconds=0,drain.delaySeconds=0 >"$scratch/shortest.json"
check_config shortest

expect "the templates fall back on the defaults that values.yaml shows" \
  "$(yq --output-format json ". * load(\"$chart/files/defaults.yaml\")" "$chart/values.yaml")" "$(yq --output-format json "$chart/values.yaml")"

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
hash='$http_runner_token$http_private_token'
expect "the Ingress outwaits a poll, and hashes" "$(query default Ingress "$nginx")" "[\"600\",\"$hash\"]"
expect "unless it is told not to" "$(query options Ingress "$nginx")" '["600",null]'
expect "or takes uploads, which have no token" "$(query all-traffic Ingress "$nginx")" '["600",null]'

gitlabs_pods='select(.metadata.name == "paddock-gitlab") | .spec | [.clusterIP, .ports[].port]'
expect "Puma's pods each have an address" \
  "$(query default Service "$gitlabs_pods") $(grep jobs_upstream "$scratch/default/paddock.toml")" \
  '["None",8181,8080] jobs_upstream.urls = ["http://paddock-gitlab:8080"]'
expect "with no ready pod, ingress-nginx uses that Service's first port" \
  "$(query default Ingress '.metadata.annotations["nginx.ingress.kubernetes.io/default-backend"]')" paddock-gitlab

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
  "$(query envoy-gateway BackendTrafficPolicy '.spec | [.targetRefs[].name, ([.circuitBreaker | del(.maxParallelRetries)[]] | length, min),
    .timeout.http.connectionIdleTimeout, .loadBalancer.consistentHash.headers[].name]')" \
  '["paddock",3,1000000,"60s","Runner-Token","Private-Token"]'
expect "GitLab's Prometheus finds the admin port, under the alerts' job" \
  "$(query envoy-gateway Deployment '.spec.template.metadata | [.labels.job, .annotations["gitlab.com/prometheus_" + ("scrape", "port")]]')" \
  '["paddock","true","9292"]'

waking() { grep -e on_wake -e share "$scratch/$1/paddock.toml" | cut -d ' ' -f 3 | xargs; }
expect "recall and sharing are the defaults" "$(waking default)" "recall 60s"
expect "release turns sharing off" "$(waking release)" "release 0s"

trial=route.kind=httproute,route.httproute.envoy.enabled=true,route.weight
backends='[.spec.rules[].backendRefs[] | "\(.name):\(.port)=\(.weight)"] | join(" ")'
expect "an HTTPRoute splits by weight" "$(rendered $trial=10 HTTPRoute "$backends")" "paddock:8282=10 gitlab-webservice-default:8181=90"
expect "and no hash undoes the split" "$(query latest BackendTrafficPolicy .spec.loadBalancer)" null
expect "a weight of 0 is not the default" "$(rendered $trial=0 HTTPRoute "$backends")" "paddock:8282=0 gitlab-webservice-default:8181=100"
expect "a canary Ingress has a main one, on a Service that no other route uses" \
  "$(query canary Ingress '[.spec.rules[].http.paths[] | .path, .backend.service.name]
    + [.metadata.annotations["nginx.ingress.kubernetes.io/" + ("canary", "canary-weight", "upstream-hash-by")]]' | sort)" \
  '["/api/v4/jobs/request","paddock","true","10","'"$hash"'"]
["/api/v4/jobs/request","paddock-gitlab","false",null,null]'
expect "a new weight restarts no pod" "$(query canary Deployment .spec)" "$(query default Deployment .spec)"
expect "a class of any name can be ingress-nginx's" \
  "$(rendered route.weight=10,route.ingress.className=inner,route.ingress.controller=ingress-nginx Ingress .metadata.name | sort | xargs)" \
  "paddock paddock-rest"

# moved PATTERN: which of these tokens it matches whole, as Envoy requires.
moved() {
  jq --null-input --raw-output --arg pattern "$1" '[
    "AbCd1234rest", "glrt-AbCd1234rest.01.x", "glrt-t2_AbCd1234rest", "acme-glrt-AbCd1234rest", "GR1348941AbCd1234rest", "glrtr--fGh_6789rest",
    "glrt-xAbCd1234", "glrt-abcd1234rest", "glrt--fGh_6780rest", "glrt-", ""
  ] | map(if test("^(\($pattern))$") then "y" else "n" end) | add'
}
canary='select(.metadata.name == "paddock") | .metadata.annotations | with_entries(.key |= sub(".*/"; ""))'
expect "a trial by name has no weight" "$(query named Ingress "$canary"' | [.["canary", "canary-by-header", "canary-weight"]]')" '["true","Runner-Token",null]'
expect "and moves just the named runners" "$(moved "$(query named Ingress "$canary"' | .["canary-by-header-pattern"]')")" yyyyyynnnnn
expect "an HTTPRoute finds them by either header" \
  "$(query named-gateway HTTPRoute '[.spec.rules[].matches[].headers[0].name]') $(moved "$(query named-gateway HTTPRoute '[.. | .headers?[0].value | values] | unique[]')")" \
  '["Runner-Token","Private-Token"] yyyyynnnnnn'
expect "it can join GitLab's internal Gateway" "$(query named-gateway HTTPRoute '[.spec.parentRefs[].name]')" '["gitlab-gw","gitlab-gw-internal"]'

expect "if Workhorse has TLS, both sides of a trial get it" \
  "$(query tls Ingress '[.spec.rules[].http.paths[].backend.service.port.name]
    + [.metadata.annotations["nginx.ingress.kubernetes.io/" + ("backend-protocol", "proxy-ssl-name", "proxy-ssl-secret")]]' | sort)" \
  '["https","HTTPS","gitlab-webservice-default.gitlab.svc","gitlab/workhorse-ca"]
["https-workhorse","HTTPS","gitlab-webservice-default.gitlab.svc","gitlab/workhorse-ca"]'
expect "and so does all traffic" "$(grep -e ^upstream.urls -e server_name "$scratch/tls-all-traffic/paddock.toml" | cut -d ' ' -f 3 | xargs)" \
  "gitlab-webservice-default.gitlab.svc [https://paddock-gitlab:8181]"
for name in "${!presets[@]}"; do
  expect "$name: each port that an Ingress names is a Service's" "$(jq '
    [.[] | select(.kind == "Ingress") | .. | .service? | values | [.name, .port.name]]
    - [.[] | select(.kind == "Service") | .metadata.name as $name | .spec.ports[]? | [$name, .name]] | length' "$scratch/$name.json")" 0
done

pod=.spec.template.spec
expect "only the start-up probe depends on GitLab" \
  "$(query default Deployment "$pod.containers[0] | [.startupProbe.exec.command[2], (.readinessProbe, .livenessProbe).httpGet.path]")" \
  '["--connect=jobs-pool","/readyz","/livez"]'
expect "a draining pod is unready within half of its drain delay" \
  "$(query default Deployment "$pod.containers[0].readinessProbe | .periodSeconds * .failureThreshold <= 5 / 2")" true
expect "the start-up probe can be turned off" "$(rendered gitlab.checkAtStart=false Deployment "$pod.containers[0].startupProbe.httpGet.path")" /livez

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
  '["paddock","mesh","paddock","logs","SSL_CERT_FILE","PADDOCK_JOBS_UPSTREAM","PADDOCK_ADMIN_PEERS","PADDOCK_ADMIN_TOKEN_FILE"]'
expect "with no fsGroup, the pod can still read its files" \
  "$(query default Deployment "$pod.volumes[0].projected.defaultMode") $(rendered podSecurityContext=null Deployment "$pod.volumes[0].projected.defaultMode")" \
  "$((8#440)) $((8#444))"
expect "an account is made only on request" \
  "$(rendered serviceAccount.name=own Deployment "$pod.serviceAccountName") $(query latest ServiceAccount .kind)$(query options ServiceAccount .metadata.name)" \
  "own paddock"
expect "pod labels reach the pod alone" \
  "$(query options Deployment '[.spec.template.metadata.labels, .metadata.labels, .spec.selector.matchLabels | .team]')" '["ci",null,null]'
expect "a spread is hard only where required" \
  "$(query options Deployment "[$pod.topologySpreadConstraints[].whenUnsatisfiable]")" '["DoNotSchedule","ScheduleAnyway"]'
variable() { query "$1" Deployment "$pod.containers[0].env[] | select(.name == \"$2\").value"; }
expect "the pods know a name that has each of them, ready or not, and no other" \
  "$(query default Service 'select(.spec.clusterIP == "None" and .spec.publishNotReadyAddresses) | "\(.metadata.name):9292 \(.spec.selector)"')" \
  "$(variable default PADDOCK_ADMIN_PEERS) $(query default Deployment .spec.selector.matchLabels)"
expect "an admin token reaches both the proxy and the commands" \
  "$(grep admin_token "$scratch/options/paddock.toml") $(variable options PADDOCK_ADMIN_TOKEN_FILE)" \
  "admin_token_file = \"$scratch/options/admin-token\" /etc/paddock/admin-token"
expect "the API token comes from its Secret" \
  "$(query options Deployment "$pod"'.volumes[0].projected.sources[].secret | select(.name == "paddock-api") | .items[] | "\(.key) \(.path)"') $(grep api_token "$scratch/options/paddock.toml")" \
  "token gitlab-api-token gitlab.api_token_file = \"$scratch/options/gitlab-api-token\""
expect "rules keep their order, and their text stays text" "$(grep ^rules "$scratch/options/paddock.toml")" \
  'rules = [{ hold = true, system_id = "s_0123456789ab", token = "12345678" }, { delay = "10s", tag = "a \"b\" \u003cc\u003e" }, { address = "10.1.0.0/16", delay = "1m" }]'
ports='.spec | [.ingress, .egress | map([.ports[]?.port])]'
expect "the network policy opens DNS, Puma, its own pods and what it is told" \
  "$(query options NetworkPolicy "$ports")" '[[[8282],[9292]],[[53,53],[8080],[9292],[6379,26379]]]'
expect "by default it opens the admin port to its own pods alone, and does not cut Redis off" \
  "$(rendered 'networkPolicy.enabled=true,networkPolicy.from[0].ipBlock.cidr=10.0.0.0/8' NetworkPolicy "$ports") $(query latest NetworkPolicy '.spec.ingress[1].from == [.spec | {podSelector}]')" \
  '[[[8282],[9292]],[[]]] true'

render paddock --set route.kind=none >"$scratch/unrouted.json"
expect "moving the route restarts no pod" "$(query unrouted Deployment .spec)" "$(query default Deployment .spec)"

expect "shared labels reach the metrics" "$(query options ServiceMonitor .spec.podTargetLabels)" '["app","stage"]'
expect "the dashboard survives templating" \
  "$(query options ConfigMap '.data["paddock.json"] | values | fromjson')" "$(jq -c . "$chart/files/dashboard.json")"

# Each number and boolean that the example file shows, but for those of listeners and rules.
typed=$(awk '/^(# )?\[/ { table = $0; gsub(/^# |[][]| .*/, "", table); table = table "." }
  /^# [a-z_]+ = ([0-9]+|true|false)( |$)/ && table !~ /listeners|rules/ { print "settings." table $2 "=" $4 }' config/paddock.toml | paste -sd ,)
typed+=',podSecurityContext.runAsUser=1000000,podSecurityContext.runAsNonRoot=false,podSecurityContext.supplementalGroups={7,8}'
typed+=',route.kind=httproute,route.httproute.parentRefs[0].name=own,route.httproute.parentRefs[0].port=443,tolerations[0].tolerationSeconds=0'
typed+=',networkPolicy.enabled=true,networkPolicy.from[0].ipBlock.cidr=10.0.0.0/8,networkPolicy.egress[0].ports[0].port=6379'
for program in helm "$helm_3"; do
  helm=$program render paddock --set-string "$typed" >"$scratch/quoted.json"
  expect "quotes change no number or boolean" "$(<"$scratch/quoted.json")" "$(helm=$program render paddock --set "$typed")"
done
check_config quoted
render paddock --set-string 'settings.redis.username=1234,redis.password.enabled=false,resources.limits.cpu=250m' \
  --set 'trustedProxies={::/0,::1,fd00::/8,::ffff:10.0.0.1,1:2:3:4:5:6:7:8/128,10.0.0.1}' >"$scratch/unusual.json"
check_config unusual
succeeds "beside a Secret, a URL may name a user" render paddock --set redis.url=redis://paddock@redis

while read -r gateways value; do
  render paddock --set route.kind=httproute --set-json "global.gatewayApi.internalGateway=$value" >"$scratch/latest.json"
  expect "GitLab's internalGateway may be $value" "$(query latest HTTPRoute '.spec.parentRefs | length')" "$gateways"
done <<'END'
1 "false"
1 {"enabled":false}
2 "true"
2 {"enabled":true}
END
succeeds "Workhorse's TLS may be off in quotes" render paddock --set-string global.workhorse.tls.enabled=false
expect "a parent's pull secret need not be in a list" \
  "$(rendered global.imagePullSecrets=first,global.image.pullSecrets.name=second Deployment "[$pod.imagePullSecrets[].name]")" '["first","second"]'

while read -r words values; do
  refused "$words" helm template paddock "$chart" --values "$required" --set "$values"
done <<'END'
terminationGracePeriodSeconds terminationGracePeriodSeconds=5
drain.workSeconds             settings.drain.timeout=60s
durationSeconds               poll.durationSeconds=600
redis.password.secret         settings.redis.password=hunter2
ConfigMap                     redis.url=redis://:hunter2@redis
ConfigMap                     redis.url=redis://hunter2@redis,redis.password.enabled=false
ConfigMap                     redis.sentinel.master=primary,redis.sentinel.urls={redis://hunter2@sentinel}
prefix                        route.runners={glrt-AbCd}
prefix                        route.runners={t1_AbCd1}
prefix                        rules[0].token=glrt-AbCd,rules[0].hold=true
address                       route.host=10.1.2.3
route.host                    route.host=gitlab..com
route.host                    route.host=gitlab-.example.com
resources.requests.memory     resources.limits.memory=64Mi
resources.requests.cpu        resources.limits.cpu=0.1
network                       trustedProxies={fd00:1:2/64}
network                       trustedProxies={fd00::1::2}
network                       trustedProxies={fd000::/8}
network                       trustedProxies={1:2:3:4::5:6:7:8}
sentinel                      redis.sentinel.master=primary
trustedProxies                trustedProxies={gitlab.example.com}
app.kubernetes.io/instance    sharedLabels.app\.kubernetes\.io/instance=other
gitlab.com/webservice-name    sharedLabels.gitlab\.com/webservice-name=default
together                      sharedLabels.app=webservice,sharedLabels.release=gitlab
parentRefs                    route.kind=httproute,route.traffic=all
maxReplicas                   replicas=11
together                      sharedLabels.app=webservice,podLabels.release=gitlab
podLabels                     podLabels.app\.kubernetes\.io/name=other
poll.onWake=recall            poll.onWake=dispatch
release                       poll.onWake=wake
10.244.0.0/16                 trustedProxies=null
10.244.0.0/16                 trustedProxies=null,route.kind=httproute
10.0.0.0/33                   trustedProxies={10.0.0.0/33}
httproute                     route.ingress.className=traefik,route.weight=10
httproute                     route.ingress.className=traefik,route.runners={AbCd1234}
httproute                     route.ingress.className=nginx,route.ingress.controller=other,route.weight=10
short                         route.runners={glrt-AbCd1234restOfTheSecret}
short                         route.runners={AbCd.*|x}
route.weight=100              route.runners={AbCd1234},route.weight=10
route.traffic=polls           route.runners={AbCd1234},route.traffic=all
gitlab.apiTokenSecret         settings.gitlab.api_token_file=/token
gitlab.apiTokenSecret         rules[0].tag=cloud,rules[0].delay=10s
empty                         rules[0].token=,rules[0].hold=true
empty                         rules[0].system_id=null,rules[0].hold=true
short                         rules[0].token=glrt-AbCd1234restOfTheSecret,rules[0].hold=true
network                       rules[0].address=runners.example.com,rules[0].hold=true
either                        rules[0].token=AbCd1234
either                        rules[0].delay=10s,rules[0].hold=true
delay                         rules[0].delay=10
30m                           rules[0].delay=30m1s
30m                           rules[0].delay=0s
never                         rules[0].delay=30m,rules[1].token=AbCd1234,rules[1].hold=true
several                       rules[0].tag=a\,b,rules[0].hold=true
s_0123456789ab                rules[0].system_id=s_0123456789abcdef,rules[0].hold=true
systemId                      rules[0].systemId=s_0123456789ab,rules[0].hold=true
workhorseTls                  global.workhorse.tls.enabled=true
scheme                        route.host=https://gitlab.example.com
--set-string                  image.tag=1
image.tag                     image.repository=paddock:v1
condition                     enabled=false
fullnameOverride              fullnameOverride=Paddock
weight                        route.weight=101
workSeconds                   drain.workSeconds=0
digest                        image.digest=latest
networkPolicy.from            networkPolicy.enabled=true
matchLabels                   networkPolicy.from[0].matchLabels.app=nginx
END
refused "from 0 to 100" helm template paddock "$chart" --values "$required" --set-string route.weight=101
refused weight helm template paddock "$chart" --values "$required" --set route.weight=10%
succeeds "the way back needs no other value" helm template paddock "$chart" --set route.kind=none,route.weight=10,route.ingress.className=traefik

# The chart refuses a rule that an earlier one covers, exactly when Paddock would not start with it.
while read -r verdict key first second; do
  values="rules[0].$key=$first,rules[0].delay=10s,rules[1].$key=$second,rules[1].delay=20s"
  echo "rules = [{ $key = '$first', delay = '10s' }, { $key = '$second', delay = '20s' }]" >"$scratch/pair.toml"
  $verdict "never apply" helm template paddock "$chart" --values "$required" --set-string "$values" >/dev/null
  $verdict "never apply" paddock check --config "$scratch/pair.toml" --upstream http://127.0.0.1:1 >/dev/null
  echo "ok: $second after $first"
done <<'END'
refused  address 10.0.0.0/8          10.1.1.1
refused  address 10.8.0.17/13        10.15.0.0/16
succeeds address 10.8.0.17/13        10.16.0.0/16
succeeds address 10.0.0.0/16         10.0.0.0/8
refused  address 10.0.0.1            10.0.0.1/32
refused  address 0.0.0.0/0           192.0.2.1
succeeds address 0.0.0.0/0           ::1
succeeds address ::/0                192.0.2.1
refused  address 2001:db8::/31       2001:0DB9:0:0:0:0:0:1
succeeds address 2001:db8::/32       2001:db9::1
refused  address ::ffff:a00:0/104    ::ffff:10.1.2.3
refused  token   AbCd1234            AbCd12345
succeeds system_id s_01              s_012
END
