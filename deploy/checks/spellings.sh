# Names and values as people write them. Sourced by cluster.sh.

# Every object with a suffix is rendered, and no two may come to share a name.
longest=$(printf 'r%.0s' {1..53})
while read -r release values name; do
  render "$release" "${options[@]}" --set "route.weight=10,$values" >"$scratch/name.json"
  accepted name
  expect "the release $release is named $name" \
    "$(query name Deployment .metadata.name) $(jq 'map([.kind, .metadata.name]) | length - (unique | length)' "$scratch/name.json")" "$name 0"
done <<END
ci.prod   replicas=2                           ci-prod-paddock
2026      replicas=2                           paddock-2026
$longest  replicas=2                           $longest-paddock
ci        nameOverride=polls                   ci-polls
ci        fullnameOverride=on                  on
ci        fullnameOverride=$longest-123456789  $longest-123456789
END

# same WHAT NAME: the values on standard input mean what the preset NAME does, to both Helms.
same() {
  local program
  cat >"$scratch/spelt.yaml"
  for program in helm "$helm_3"; do
    expect "$1" "$(helm=$program render paddock --values "$scratch/spelt.yaml")" "$(<"$scratch/$2.json")"
  done
}

sed '1s/^/\xef\xbb\xbf/; s/$/\r/' deploy/checks/values-options.yaml | same "a file from Windows" options
# Kubernetes' own fields are left out, since emptying those is how people turn them off.
kept='del(.trustedProxies, .resources, .podSecurityContext, .spreadOver)'
yq "$kept | .[] = null" "$chart/values.yaml" | same "an empty section has its defaults" default
yq "$kept | (.. | select(kind != \"map\")) = null" "$chart/values.yaml" | same "so has an empty key" default
yq 'del(.trustedProxies, .resources, .podSecurityContext, .settings) | (.. | select(tag == "!!int" or tag == "!!bool")) |= to_string' \
  "$chart/values.yaml" | same "numbers and booleans in quotes" default
same "a list as one string, a host in capitals, and an anchor" named <<'END'
x-network: &network 10.244.0.0/16
trustedProxies: *network
gitlab: {relativeUrlRoot: /}
route: {host: GitLab.Example.com, runners: "AbCd1234, -fGh_6789"}
END

cat >"$scratch/loose.yaml" <<'END'
gitlab: {release: "1", relativeUrlRoot: gitlab/}
image: {pullSecrets: [{name: first}, second]}
imagePullSecrets: [{name: second}, {name: third}]
sharedLabels: {cost-centre: 4711000, managed: true}
podLabels: {version: 2}
podAnnotations: {prometheus.io/scrape: true, prometheus.io/port: 9292, note: "a: b # {{ c }}"}
nodeSelector: {spot: false}
route: {runners: [12345678], annotations: {nginx.ingress.kubernetes.io/proxy-read-timeout: 900}}
service: {annotations: {example.com/internal: true}}
monitoring: {serviceMonitor: true, alerts: true, labels: {shard: 0}}
resources: {limits: {memory: 268435456}}
extraEnv: [{name: PADDOCK_JOBS_CONCURRENCY, value: 8}]
settings: {gate: {queue: 1000000, adaptive: false, wait: }, log: , limits: }
END
render paddock --values "$scratch/loose.yaml" >"$scratch/loose.json"
accepted loose
check_config loose
expect "numbers and booleans stay as they were typed" \
  "$(query loose Deployment '.spec.template | [.metadata.labels["cost-centre"], .metadata.annotations.note, .spec.nodeSelector.spot, .spec.containers[0].env[0].value]')" \
  '["4711000","a: b # {{ c }}","false","8"]'
expect "pull secrets come in either form" "$(query loose Deployment '[.spec.template.spec.imagePullSecrets[].name] | sort')" '["first","second","third"]'
expect "a root needs no particular slashes" "$(query loose Ingress '.spec.rules[].http.paths[].path' | uniq)" /gitlab/api/v4/jobs/request
