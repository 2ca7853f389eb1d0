# The chart as Flux, Argo CD, a parent chart and an upgrade use it. Sourced by cluster.sh.

options=(--values deploy/checks/values-options.yaml)

# Flux appends the source's revision to the version.
for version in 0.3.0+0123456789ab "0.3.0+$(printf %048d 0).1"; do
  helm package "$chart" --version "$version" --destination "$scratch" >/dev/null
  chart=$scratch/paddock-$version.tgz render paddock "${options[@]}" >"$scratch/flux.json"
  accepted flux
done

# Argo CD renders with Helm 3, and puts its application's name in a label of each object.
for name in default named-gateway options; do
  read -ra values <<<"${presets[$name]}"
  expect "$name: Helm 3 renders the same" "$(helm=$helm_3 render paddock "${values[@]}")" "$(<"$scratch/$name.json")"
done
jq '.[].metadata.labels["app.kubernetes.io/instance"] = "argocd_paddock"' "$scratch/options.json" >"$scratch/argo.json"
expect "under Argo CD's label, the monitor still finds its Service" "$(jq --compact-output '
  (.[] | select(.kind == "ServiceMonitor").spec.selector.matchLabels) as $wanted
  | map(select(.kind == "Service").metadata | select(.labels + $wanted == .labels).name)' "$scratch/argo.json")" '["paddock"]'
render paddock --set 'route.kind=httproute,route.weight=10,route.httproute.parentRefs[0].name=own' >"$scratch/own-gateway.json"
accepted own-gateway

# A parent chart, with GitLab's global values and the chart twice over.
parent=$scratch/parent
mkdir -p "$parent/charts"
cp -r "$chart" "$parent/charts"
cat >"$parent/Chart.yaml" <<'END'
{apiVersion: v2, name: platform, version: 1.0.0, dependencies: [
  {name: paddock, version: "*", condition: paddock.enabled},
  {name: paddock, version: "*", alias: secondPaddock, condition: secondPaddock.enabled}]}
END
cat >"$parent/values.yaml" <<'END'
global:
  hosts: {domain: example.com}
  image: {pullSecrets: [{name: gitlabs}]}
  imagePullSecrets: [shared]
  gatewayApi: {internalGateway: true}
paddock: {enabled: true, trustedProxies: [10.244.0.0/16], route: {kind: httproute}, poll: }
secondPaddock: {enabled: true, route: {kind: none}}
END
for program in helm "$helm_3"; do
  helm=$program chart=$parent render gitlab >"$scratch/dependency.json"
  accepted dependency
  expect "each copy has its own name and pods" \
    "$(query dependency Deployment '[.metadata.name, .spec.selector.matchLabels["app.kubernetes.io/name"]]' | sort | xargs)" \
    "[gitlab-paddock,paddock] [gitlab-secondpaddock,secondpaddock]"
  expect "and takes the parent's pull secrets and Gateways" \
    "$(query dependency Deployment '[.spec.template.spec.imagePullSecrets[].name]' | uniq) $(query dependency HTTPRoute '[.spec.parentRefs[].name]')" \
    '["shared","gitlabs"] ["gitlab-gw","gitlab-gw-internal"]'
  expect "its condition turns it off" "$(helm=$program chart=$parent render gitlab --set paddock.enabled=false,secondPaddock.enabled=false)" "[]"
done

# The released chart's values: as a file, and as the only defaults, which is what --reuse-values leaves.
released=deploy/checks/released-values.yaml
cp -r "$chart" "$scratch/reused"
cp "$released" "$scratch/reused/values.yaml"
refused trustedProxies render paddock --values "$released"
render paddock --values "$released" --values "$required" >"$scratch/released.json"
accepted released
check_config released
expect "they mean the same under --reuse-values" "$(chart=$scratch/reused render paddock)" "$(<"$scratch/released.json")"
expect "the new defaults are all that they lack" \
  "$(chart=$scratch/reused render paddock --set poll.onWake=recall,poll.shareSearchesSeconds=60,route.ingress.hashByRunnerToken=true)" \
  "$(<"$scratch/default.json")"
