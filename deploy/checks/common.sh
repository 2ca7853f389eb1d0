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

# Helm's arguments for each set of values that must work.
declare -A presets=(
  [default]=""
  [all-traffic]="--values $chart/values-all-traffic.yaml"
  [slow-balancer]="--values $chart/values-slow-balancer.yaml"
  [combined]="--values $chart/values-all-traffic.yaml --values $chart/values-slow-balancer.yaml"
  [envoy-gateway]="--values $chart/values-envoy-gateway.yaml"
  [canary]="--set route.weight=10,route.ingress.hashByRunnerToken=true"
  [recall]="--set poll.onWake=recall,poll.shareSearchesSeconds=1800"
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

# render RELEASE [HELM ARGUMENTS]: the chart's objects, as one JSON array.
render() {
  helm template "$1" "$chart" --namespace gitlab "${@:2}" | yq --output-format json | jq --slurp 'map(values)'
}
