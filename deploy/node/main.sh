# The first process of the node's namespaces; deploy/rollout starts it. When it ends, the kernel
# ends every other.
set -euo pipefail
shopt -s inherit_errexit

if (($$ != 1)); then
  echo "run deploy/rollout: outside its namespaces, this script would damage the machine" >&2
  exit 2
fi

for part in cgroups isolate cluster images gitlab observe scenario; do
  source "deploy/node/$part.sh"
done

# Until the node is up, a failure says nothing about Paddock.
failure_status=2

finish() {
  (($? != 0)) || return 0
  kubectl --request-timeout 5s get pods,events --output wide &>/run/out/cluster.log || true
  echo "FAILED. The logs are in $out" >&2
  exit "$failure_status"
}
trap finish EXIT

fail() {
  echo "$*" >&2
  exit 1
}

# start NAME COMMAND...: runs it until the node ends, with a log of that name.
start() {
  "${@:2}" &>"/run/out/$1.log" &
}

# quietly COMMAND...: shows its output only if it fails.
quietly() {
  local output
  output=$("$@" 2>&1) || fail "$*"$'\n'"$output"
}

# await WHAT COMMAND...
await() {
  local deadline=$((SECONDS + 180))
  until "${@:2}" &>/run/await.log; do
    ((SECONDS < deadline)) || fail "gave up waiting for $1"$'\n'"$(tail /run/await.log)"
    sleep 1
  done
}

isolate
rm -f /run/out/cluster.log /run/out/{load,control}/results.json
echo "Starting the node"
start_cluster
import_images
start_gitlab
failure_status=1
run_scenario
echo "Passed. The logs and the load's reports are in $out"
