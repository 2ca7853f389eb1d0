# Sourced by each check, which deploy/check runs from the repository's root.
set -euo pipefail
shopt -s inherit_errexit

chart=deploy/helm/paddock
scratch=$(mktemp -d)
export HOME=$scratch KUBECONFIG=$scratch/kubeconfig

clean_up() {
  local pid
  for pid in $(jobs -p); do
    kill -KILL "$pid" 2>/dev/null || true
    wait "$pid" 2>/dev/null || true
  done
  rm -rf "$scratch"
}
trap clean_up EXIT

# All of 127/8 is loopback, so an address made from the pid keeps concurrent runs apart.
host=127.$((1 + ($$ >> 16))).$(($$ >> 8 & 255)).$(($$ & 255))

# The one value that has no default.
required=$scratch/required.yaml
echo 'trustedProxies: [10.244.0.0/16]' >"$required"

workhorse_tls=gitlab.workhorseTls.secretName=workhorse-tls,gitlab.workhorseTls.caSecretName=workhorse-ca

# Helm's arguments for each set of values that must work.
declare -A presets=(
  [default]=""
  [all-traffic]="--values $chart/values-all-traffic.yaml"
  [slow-balancer]="--values $chart/values-slow-balancer.yaml"
  [combined]="--values $chart/values-all-traffic.yaml --values $chart/values-slow-balancer.yaml"
  [envoy-gateway]="--values $chart/values-envoy-gateway.yaml"
  [canary]="--set route.weight=10"
  [named]="--set route.runners={AbCd1234,-fGh_6789}"
  [named-gateway]="--values $chart/values-envoy-gateway.yaml --set route.runners={AbCd1234},gitlab.internalGateway=true"
  [tls]="--set $workhorse_tls,route.weight=10"
  [tls-all-traffic]="--values $chart/values-all-traffic.yaml --set $workhorse_tls"
  [release]="--set poll.onWake=release"
  [options]="--values deploy/checks/values-options.yaml"
)

fail() {
  printf 'FAILED: %s\n' "$@" >&2
  exit 1
}

# expect WHAT ACTUAL EXPECTED
expect() {
  [[ $2 == "$3" ]] || fail "$1"$'\n'"  expected: $3"$'\n'"  got:      $2"
  echo "ok: $1"
}

# succeeds WHAT COMMAND...
succeeds() {
  local output
  output=$("${@:2}" 2>&1) || fail "$1"$'\n'"$output"
  echo "ok: $1"
}

# refused WORDS COMMAND...: the command fails, and says WORDS.
refused() {
  local output
  output=$("${@:2}" 2>&1) && fail "accepted: ${*:2}"
  [[ $output == *"$1"* ]] || fail "no \"$1\" in the refusal of ${*:2}"$'\n'"$output"
  echo "ok: refused, naming $1"
}

# eventually WHAT COMMAND...
eventually() {
  local deadline=$((SECONDS + 180))
  until "${@:2}" &>/dev/null; do
    ((SECONDS < deadline)) || fail "$1"$'\n'"$(tail "$scratch"/*.log)"
    sleep 0.1
  done
}

# render RELEASE [HELM ARGUMENTS]: the chart's objects, as one JSON array.
render() {
  "${helm:-helm}" template "$1" "$chart" --namespace gitlab --values "$required" "${@:2}" |
    yq --output-format json | jq --slurp 'map(values)'
}

# query NAME KIND FILTER: applies a jq filter to the objects of one kind in $scratch/NAME.json.
query() {
  jq --raw-output --compact-output ".[] | select(.kind == \"$2\") | $3" "$scratch/$1.json"
}

# rendered VALUES KIND FILTER
rendered() {
  render paddock --set "$1" >"$scratch/latest.json"
  query latest "$2" "$3"
}

# lay_out NAME: the pod's config volume, as the kubelet would fill it, in $scratch/NAME.
lay_out() {
  local volume=$scratch/$1 file
  [[ -e $scratch/identity.pem ]] ||
    openssl req -config /dev/null -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=workhorse \
      -keyout - -out - >"$scratch/identity.pem" 2>/dev/null
  mkdir -p "$volume"
  for file in $(query "$1" Deployment '.spec.template.spec.volumes[0].projected.sources[].secret.items[]?.path'); do
    case $file in
      *.crt | *.key) cp "$scratch/identity.pem" "$volume/$file" ;;
      *) echo password >"$volume/$file" ;;
    esac
  done
  query "$1" ConfigMap '.data["paddock.toml"] | values' | sed "s|/etc/paddock|$volume|g" >"$volume/paddock.toml"
}

check_config() {
  lay_out "$1"
  succeeds "$1: paddock check" paddock check --config "$scratch/$1/paddock.toml"
}
