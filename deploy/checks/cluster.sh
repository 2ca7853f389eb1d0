# Installs the chart in a real API server that enforces the restricted Pod Security level, beside
# a stand-in for GitLab. There are no nodes or controllers, so no container runs.
source deploy/checks/common.sh

start_api_server() {
  # All of 127/8 is loopback, so an address made from the pid keeps concurrent runs apart.
  local host=127.$((1 + ($$ >> 16))).$(($$ >> 8 & 255)).$(($$ & 255)) port=16443 token
  token=$(head -c 16 /dev/urandom | sha256sum | cut -c 1-32)
  echo "$token,admin,admin,system:masters" >"$scratch/tokens.csv"
  openssl genrsa -out "$scratch/accounts.key" 2048 2>/dev/null

  etcd --data-dir "$scratch/etcd" \
    --listen-client-urls "http://$host:12379" --advertise-client-urls "http://$host:12379" \
    --listen-peer-urls "http://$host:12380" &>"$scratch/etcd.log" &
  kube-apiserver --etcd-servers "http://$host:12379" \
    --bind-address "$host" --secure-port "$port" --cert-dir "$scratch" \
    --advertise-address "$host" --endpoint-reconciler-type none \
    --token-auth-file "$scratch/tokens.csv" --anonymous-auth=false \
    --service-cluster-ip-range 10.96.0.0/16 --disable-admission-plugins ServiceAccount \
    --service-account-issuer paddock --service-account-key-file "$scratch/accounts.key" \
    --service-account-signing-key-file "$scratch/accounts.key" &>"$scratch/api.log" &
  local server=$!

  cat >"$KUBECONFIG" <<END
clusters: [{name: check, cluster: {server: "https://$host:$port", certificate-authority: apiserver.crt}}]
users: [{name: check, user: {token: $token}}]
contexts: [{name: check, context: {cluster: check, user: check, namespace: gitlab}}]
current-context: check
END
  chmod 600 "$KUBECONFIG"
  until kubectl get --request-timeout 5s --raw /readyz &>/dev/null; do
    if ! kill -0 "$server" 2>/dev/null || ((SECONDS > 180)); then
      fail "the API server did not start"$'\n'"$(tail "$scratch/etcd.log" "$scratch/api.log")"
    fi
    sleep 0.2
  done
}

# Reads rendered objects. Pod Security judges only pods, so each Deployment is joined by one.
with_pod() {
  jq '{apiVersion: "v1", kind: "List", items: (
    map(select(.apiVersion | test("coreos|gateway") | not))
    + map(select(.kind == "Deployment")
        | .spec.template * {apiVersion: "v1", kind: "Pod", metadata: {name: .metadata.name}})
  )}'
}

create() {
  kubectl create --validate=strict --warnings-as-errors --filename - "$@"
}

# selected KIND SELECTOR
selected() {
  kubectl get "$1" --selector "$2" --output 'jsonpath={.items[*].metadata.name}'
}

start_api_server
kubectl create namespace gitlab >/dev/null
kubectl label namespace gitlab pod-security.kubernetes.io/{enforce,warn}=restricted >/dev/null

for name in "${!presets[@]}"; do
  read -ra values <<<"${presets[$name]}"
  render paddock "${values[@]}" | with_pod | succeeds "$name: accepted as restricted" create --dry-run=server
done
render paddock --set podSecurityContext.seccompProfile.type=Unconfined | with_pod |
  refused "violates PodSecurity" create --dry-run=server

# Two releases that share as many labels with GitLab and with each other as the chart allows.
succeeds "a stand-in for GitLab is created" create <deploy/checks/gitlab.yaml
declare -A shared=([blue]=app=webservice [green]=release=gitlab)
for release in blue green; do
  render "$release" --set "sharedLabels.${shared[$release]},sharedLabels.stage=main,monitoring.serviceMonitor=true" \
    >"$scratch/$release.json"
  with_pod <"$scratch/$release.json" | succeeds "$release is created" create
done

for release in blue green; do
  # Each distinct selector of the Deployment, its spread, the budget, the Service and its monitor.
  selectors=$(jq --raw-output '
    [(.. | .matchLabels? | values), (.[] | select(.kind == "Service") | .spec.selector)]
    | unique[] | to_entries | map("\(.key)=\(.value)") | join(",")' "$scratch/$release.json")
  [[ $selectors ]] || fail "$release has no selector"
  for selector in $selectors; do
    expect "$selector selects only its own" "$(selected pods,services "$selector")" "$release-paddock $release-paddock"
  done
done
for selector in app=webservice,release=gitlab{,",gitlab.com/webservice-name=default"}; do
  expect "GitLab's $selector selects only its own" "$(selected pods "$selector")" gitlab-webservice-default
done
expect "a shared label finds them all" "$(selected pods stage=main)" "blue-paddock gitlab-webservice-default green-paddock"

# The move and the way back, as docs/moving-from-workhorse.md gives them.
succeeds "helm installs without a route" helm install paddock "$chart" --set route.kind=none
succeeds "helm starts a trial" helm upgrade paddock "$chart" --reuse-values --set route.kind=ingress,route.weight=10
expect "Workhorse keeps the rest" "$(selected ingresses app.kubernetes.io/instance=paddock)" "paddock paddock-rest"
expect "through a Service that selects its pods" "$(selected pods "$(kubectl get service paddock-rest --output json |
  jq --raw-output '.spec.selector | to_entries | map("\(.key)=\(.value)") | join(",")')")" gitlab-webservice-default
succeeds "helm adds the route" helm upgrade paddock "$chart" --reuse-values --set route.weight=100
expect "the Ingress exists" "$(selected ingresses app.kubernetes.io/instance=paddock)" paddock
succeeds "helm takes the route away" helm upgrade paddock "$chart" --reuse-values --set route.kind=none
expect "only the Ingress is gone" \
  "$(kubectl get ingresses,deployments --selector app.kubernetes.io/instance=paddock --output name)" deployment.apps/paddock
