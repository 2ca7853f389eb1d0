# GitLab's side: a real Redis, the simulated Rails, and a pod in the webservice's place. And the runners.

redis_url=redis://$node_ip:6379

# Runners to a token. With one, there would be no search to share.
managers=2

start_gitlab() {
  local password
  password=$(openssl rand -hex 16)
  start redis redis-server --bind "$node_ip" --save '' --requirepass "$password"
  redis=$!
  await Redis bash -c ": </dev/tcp/$node_ip/6379"
  start gitlab env PADDOCK_BENCH_REDIS="${redis_url/\/\////:$password@}" \
    paddock-bench gitlab --listen "$node_ip:8080" --runners "$runners" --allow-remote
  rails=$!

  quietly kubectl create secret generic gitlab-redis-secret --from-literal "secret=$password"
  quietly kubectl create --filename deploy/node/gitlab.yaml
  await "Workhorse's stand-in to answer through the ingress" curl --silent --show-error --fail http://localhost/-/sim/stats
}

# start_load NAME
start_load() {
  start "$1" paddock-bench load --target http://localhost --duration 6h \
    --runners $((runners / managers)) --managers $managers --jobs-per-second "$jobs_per_second" --out "/run/out/$1"
  load=$!
}

# Returns the load's verdict, once every job has been accounted for.
end_load() {
  kill -USR1 "$load"
  wait "$load"
}
