# Runs the commands of the chart's pod, with its files and variables, beside a simulated GitLab.
source deploy/checks/common.sh

container=.spec.template.spec.containers[0]
# No Redis listens there.
redis=redis://$host:16379
sibling=127.$((129 + ($$ >> 16))).${host#127.*.}
cat >"$scratch/base.yaml" <<END
gitlab: {pumaUrl: "http://$host:18080", workhorseUrl: "http://$host:18080", apiTokenSecret: paddock-api}
redis: {url: "$redis"}
route: {traffic: all}
# There is no cluster's DNS, so addresses stand in for the name of the pods: this one's and a sibling's.
extraEnv: [{name: PADDOCK_ADMIN_PEERS, value: "$host:19292,$sibling:19292"}]
END

# in_pod NAME FILTER: becomes the command that the filter picks from the container.
in_pod() {
  local words
  mapfile -t words < <(query "$1" Deployment "$container | (.env[] | \"\(.name)=\(.value)\"), ($2)" | sed "s|/etc/paddock|$scratch/$1|")
  exec env "${words[@]}"
}

# mount_as NAME VOLUME: puts NAME's settings in that volume, moved to this run's own address.
mount_as() {
  lay_out "$1"
  sed "s|$scratch/$1|$scratch/$2|g; s|0\.0\.0\.0:|$host:1|g" "$scratch/$1/paddock.toml" >"$scratch/next.toml"
  mv "$scratch/next.toml" "$scratch/$2/paddock.toml"
}

has_metric() { grep -qx "$1" <<<"$(curl --silent "http://$host:19292/metrics")"; }

render paddock --values "$scratch/base.yaml" --set "extraEnv[0].name=PADDOCK_REDIS,extraEnv[0].value=$redis" >"$scratch/probed.json"
lay_out probed
refused "$host:18080" in_pod probed '.startupProbe.exec.command[]'
redis-server --port 0 --unixsocket "$scratch/redis.socket" --save '' &>"$scratch/redis.log" &
eventually "GitLab's own Redis listens" test -S "$scratch/redis.socket"
paddock-bench gitlab --listen "$host:18080" --redis "unix://$scratch/redis.socket" &>"$scratch/gitlab.log" &
eventually "GitLab listens" curl --silent "http://$host:18080"
succeeds "the start-up probe passes with Puma alone" in_pod probed '.startupProbe.exec.command[]'

# Each kind of setting that the chart leaves to running pods.
cat >"$scratch/in-place.yaml" <<END
trustedProxies: [10.0.0.0/8]
poll: {durationSeconds: 40, onWake: release}
rules: [{tag: cloud, delay: 10s}, {token: AbCd1234, hold: true}]
gitlab: {workhorseUrl: "http://$host:18080/"}
redis: {url: "redis://$host:16380"}
settings:
  log: {level: debug, access: false}
  poll: {hand_back: false, outage_hold: 5s}
  gate: {concurrency: 8, adaptive: false, queue: 100, wait: 5s}
  redis: {db: 1, username: paddock}
  upstream: &pool {connect_timeout: 1s, header_timeout: 1m30s, idle_timeout: 5s, resolve_interval: 2s, health_interval: 1s, health_path: /-/sim/stats}
  jobs_upstream: *pool
END
render paddock --values "$scratch/base.yaml" >"$scratch/before.json"
render paddock --values "$scratch/base.yaml" --values "$scratch/in-place.yaml" >"$scratch/after.json"
expect "a setting that can be reloaded replaces no pod" "$(query after Deployment .spec)" "$(query before Deployment .spec)"

mount_as before before
in_pod before '"paddock", .args[]' &>"$scratch/paddock.log" &
eventually "Paddock starts" has_metric 'gitlab_workhorse_queueing_limit{.*} 64'
eventually "it tries the token from its Secret" has_metric 'paddock_listing_up [01]'
status_from() {
  local page
  for page in status runners 'notes?part=0'; do
    curl --silent --interface "$1" --output /dev/null --write-out '%{http_code} ' "http://$host:19292/$page"
  done
}
expect "it answers a sibling" "$(status_from "$sibling")" "200 200 200 "
expect "but no stranger, and no sidecar that uses its own address" "$(status_from 127.0.0.8)$(status_from "$host")" "401 401 401 401 401 401 "
expect "paddock status asks the pods that it was told of, with no flag" \
  "$( (in_pod before '"paddock", "status", "--json"') | jq --compact-output '[.pods[].address, .pods_silent[].pod]')" \
  "[\"$host:19292\",\"$sibling:19292\"]"
mount_as after before
eventually "Paddock follows its file" has_metric 'gitlab_workhorse_queueing_limit{.*} 8'
eventually "and says so" grep 'reloaded the settings' "$scratch/paddock.log"
expect "it applies all of them in place" "$(grep -e restart -e 'cannot change' "$scratch/paddock.log")" ""

# The last three are mistakes, which only a rollout would show to whoever made them.
for values in drain.delaySeconds=6 settings.threads=4 settings.log.format=text settings.timeouts.idle=20m settings.redis.timeout=1s \
  gitlab.relativeUrlRoot=/gitlab "gitlab.pumaUrl=http://$host:18081" settings.log.levle=debug settings.log.level=loud settings.gate.wait=5; do
  render paddock --values "$scratch/base.yaml" --set "$values" >"$scratch/after.json"
  succeeds "$values replaces the pods" test "$(query after Deployment .spec)" != "$(query before Deployment .spec)"
done
