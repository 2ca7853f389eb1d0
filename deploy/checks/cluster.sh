# Installs the chart in a real API server that enforces the restricted Pod Security level, beside
# a stand-in for GitLab. There are no nodes or controllers, so no container runs.
source deploy/checks/common.sh

start_api_server() {
  local port=16443 token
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
    . + map(select(.kind == "Deployment")
        | .spec.template * {apiVersion: "v1", kind: "Pod", metadata: {name: .metadata.name}})
  )}'
}

create() {
  kubectl create --validate=strict --warnings-as-errors --filename - "$@"
}

# accepted NAME: the server takes $scratch/NAME.json, and leaves each custom resource's spec as it
# is. Argo CD reports what a server adds to those as drift.
accepted() {
  local stored specs='[.[] | select(.apiVersion | test("coreos|gateway")).spec]'
  stored=$(with_pod <"$scratch/$1.json" | create --dry-run=server --output json) || fail "$1: refused by the API server"
  expect "$1: accepted as restricted, with no drift" \
    "$(jq --slurp --sort-keys "$specs" <<<"$stored")" "$(jq --sort-keys "$specs" "$scratch/$1.json")"
}

# selected KIND SELECTOR
selected() {
  kubectl get "$1" --selector "$2" --output 'jsonpath={.items[*].metadata.name}'
}

as_selector='to_entries | map("\(.key)=\(.value)") | join(",")'

start_api_server
kubectl create namespace gitlab >/dev/null
kubectl create --filename deploy/checks/custom-resources.yaml >/dev/null
eventually "the custom resources are served" kubectl get httproutes,backendtrafficpolicies,servicemonitors,prometheusrules
kubectl label namespace gitlab pod-security.kubernetes.io/{enforce,warn}=restricted >/dev/null

for name in "${!presets[@]}"; do
  read -ra values <<<"${presets[$name]}"
  render paddock "${values[@]}" >"$scratch/$name.json"
  accepted "$name"
done
render paddock --set podSecurityContext.seccompProfile.type=Unconfined | with_pod |
  refused "violates PodSecurity" create --dry-run=server
jq 'del(.[].spec.rules[]?.backendRefs[]?.kind)' "$scratch/envoy-gateway.json" >"$scratch/drifting.json"
refused "with no drift" accepted drifting

source deploy/checks/deployers.sh
source deploy/checks/spellings.sh

# Two releases that share as many labels with GitLab and with each other as the chart allows.
succeeds "a stand-in for GitLab is created" create <deploy/checks/gitlab.yaml
declare -A shared=([blue]=app=webservice [green]=release=gitlab)
for release in blue green; do
  render "$release" --set "sharedLabels.${shared[$release]},sharedLabels.stage=main,monitoring.serviceMonitor=true" \
    >"$scratch/$release.json"
  with_pod <"$scratch/$release.json" | succeeds "$release is created" create
done

for release in blue green; do
  # Each distinct selector of the Deployment, its spread, the budget and the Service.
  selectors=$(jq --raw-output '
    map(select(.kind != "ServiceMonitor" and (.metadata.name | endswith("-gitlab") | not)))
    | [(.. | .matchLabels? | values), (.[] | select(.kind == "Service") | .spec.selector)]
    | unique[] | '"$as_selector" "$scratch/$release.json")
  [[ $selectors ]] || fail "$release has no selector"
  for selector in $selectors; do
    expect "$selector selects only its own" "$(selected pods "$selector")" "$release-paddock"
  done
  expect "$release's monitor finds one Service" \
    "$(selected services "$(query "$release" ServiceMonitor ".spec.selector.matchLabels | $as_selector")")" "$release-paddock"
done
for selector in app=webservice,release=gitlab{,",gitlab.com/webservice-name=default"}; do
  expect "GitLab's $selector selects only its own" "$(selected pods "$selector")" gitlab-webservice-default
done
expect "a shared label finds them all" "$(selected pods stage=main)" "blue-paddock gitlab-webservice-default green-paddock"

# The move and the way back, as docs/moving-from-workhorse.md gives them.
upgrade() { helm upgrade paddock "$chart" --reuse-values "$@"; }
routes() { selected ingresses,httproutes app.kubernetes.io/instance=paddock; }

succeeds "helm installs without a route" helm install paddock "$chart" --values "$required" --set route.kind=none
succeeds "helm starts a trial" upgrade --set route.kind=ingress --set-string 'route.runners={AbCd1234,EfGh5678}'
expect "Workhorse keeps the rest" "$(routes)" "paddock paddock-rest"
expect "through a Service that selects its pods" \
  "$(selected pods "$(kubectl get service paddock-gitlab --output json | jq --raw-output ".spec.selector | $as_selector")")" \
  gitlab-webservice-default
succeeds "helm moves all runners" upgrade --set route.runners=""
expect "one Ingress is left, and is no canary" "$(routes) $(kubectl get ingress paddock --output yaml | grep -c canary)" "paddock 0"

kubectl create ingress gitlab-webservice-default --rule '/*=gitlab-webservice-default:8181' \
  --annotation nginx.ingress.kubernetes.io/backend-protocol=https >/dev/null
refused "takes only TLS" upgrade --set route.weight=10
succeeds "helm goes on once it has Workhorse's Secrets" upgrade --set "route.weight=10,$workhorse_tls"
succeeds "helm changes to an HTTPRoute" upgrade --set route.kind=httproute
expect "no Ingress is left" "$(routes)" paddock
succeeds "helm takes the route away" upgrade --set route.kind=none
expect "only the route is gone" \
  "$(kubectl get ingresses,httproutes,deployments --selector app.kubernetes.io/instance=paddock --output name)" deployment.apps/paddock
