# The steps of docs/virtual-machines.md. Started by ./run, inside its namespaces.
source deploy/checks/common.sh

gitlab=/var/opt/gitlab
redis=$gitlab/redis/redis.socket
puma=$gitlab/gitlab-rails/sockets/gitlab.socket
drop_ins=/etc/systemd/system/paddock.service.d

has_metric() { grep -Eq "^$1\$" <<<"$(curl -s http://127.0.0.1:9292/metrics)"; }
is_in_state() { [[ $(systemctl show -P ActiveState paddock) == "$1" ]]; }

start_gitlab() {
  rm -f $puma
  (umask 0 && exec /built/paddock-bench gitlab --listen unix:$puma --redis unix://$redis "$@") &>"$scratch/gitlab.log" &
  simulation=$!
  eventually "GitLab listens" test -S $puma
}

# under_load WHAT COMMAND...
under_load() {
  /built/paddock-bench load --target http://127.0.0.1 --runners 1400 --jobs-per-second 2 \
    --out "$scratch/report" &>"$scratch/load.log" &
  local load=$!
  eventually "a thousand polls park" has_metric '.*handler_open\{state="watching"\} 1[0-9]{3}'
  "${@:2}" &>"$scratch/step.log"
  sleep 4 # Every runner polls again within its check interval.
  kill -USR1 "$load"
  wait "$load" || fail "$1"$'\n'"$(cat "$scratch/load.log"; grep -v refused "$scratch/nginx.log" | tail -n 5; grep -v access "$scratch/paddock.log")"
  echo "ok: $1 fails no request of 1,400 runners"
}

# What the Linux package has. A second Paddock stands in for Workhorse.
install -d -m 750 -g git $gitlab/redis
install -d -m 750 -g gitlab-www $gitlab/{gitlab-rails,gitlab-workhorse}/sockets
umask 0
redis-server --port 0 --unixsocket $redis --save '' &>"$scratch/redis.log" &
eventually "Redis listens" test -S $redis
start_gitlab --runners 1400 --query-latency 2ms
/built/paddock serve --listen unix:$gitlab/gitlab-workhorse/sockets/socket --admin-listen 127.0.0.1:9229 \
  --jobs-upstream unix:$puma --redis unix:$redis --access-log off &>"$scratch/workhorse.log" &
umask 022
cat >"$scratch/nginx.conf" <<END
user nobody gitlab-www; pid /run/nginx.pid; events { worker_connections 8000; }
http {
  access_log off;
  server {
    listen 127.0.0.1:80;
    proxy_http_version 1.1;
    proxy_set_header Host \$http_host;
    proxy_set_header Connection close;
    location / { proxy_pass http://unix:$puma; }
    include /etc/paddock/nginx/location.conf;
  }
  include /etc/paddock/nginx/upstream.conf;
}
END

install -D /built/paddock /usr/local/bin/paddock
install -D -m 644 config/omnibus.toml /etc/paddock/paddock.toml
install -m 644 deploy/systemd/paddock.{service,socket} /etc/systemd/system/
install -D -m 644 -t $drop_ins deploy/systemd/omnibus.conf
printf '%s\n' '[Service]' "StandardOutput=append:$scratch/paddock.log" >$drop_ins/log.conf
succeeds "the service starts in its sandbox" systemctl enable --now paddock.socket paddock.service
eventually "it reaches Redis" has_metric 'paddock_redis_up 1'
install -D -m 644 -t /etc/paddock/nginx deploy/nginx/{upstream,location}.conf
nginx -e "$scratch/nginx.log" -c "$scratch/nginx.conf"

under_load "a reload" systemctl reload paddock
eventually "the reload takes effect" has_metric 'paddock_config_reloads_total\{result="ok"\} 1'
cp /etc/paddock/paddock.toml "$scratch/good.toml"
echo 'misspelt = 1' >>/etc/paddock/paddock.toml
refused "Job for paddock.service failed" systemctl reload paddock
succeeds "the log says why" grep misspelt "$scratch/paddock.log"
succeeds "the service runs on" systemctl is-active paddock
install -m 600 "$scratch/good.toml" /etc/paddock/paddock.toml
refused "Job for paddock.service failed" systemctl reload paddock
succeeds "the log says that only root can read the file" grep 'head.*Permission denied' "$scratch/paddock.log"
chmod 644 /etc/paddock/paddock.toml
succeeds "a mended file is reloaded" systemctl reload paddock
under_load "a restart" systemctl restart paddock
go_back() {
  systemctl stop paddock.socket
  systemctl disable --now paddock.socket paddock.service
}
restart_by_the_fallback() {
  systemctl stop paddock.socket
  systemctl restart paddock
}
under_load "a restart by the fallback" restart_by_the_fallback
under_load "the way back" go_back
systemctl -q enable --now paddock.socket paddock.service

kill "$simulation"
wait "$simulation" || true
start_gitlab --query-latency 8s --token glrt-slow

# Restarts while a search holds the old process. Prints the status that a new poll has after 3 s.
slow_restart() {
  curl -s --json '{"token":"glrt-slow"}' http://127.0.0.1:8282/api/v4/jobs/request &
  eventually "the search begins" has_metric '.*handler_open\{state="proxying"\} 1'
  systemctl restart --no-block paddock
  eventually "the drain begins" is_in_state deactivating
  sleep 1 # The listener takes requests a moment longer.
  curl -s -m 3 -o /dev/null -w '%{http_code}' --json '{}' http://127.0.0.1/api/v4/jobs/request || true
  eventually "the restart ends" is_in_state active
}
expect "in a slow restart, a new poll waits" "$(slow_restart)" 000
systemctl stop paddock.socket
expect "with the socket stopped first, it reaches GitLab by the fallback" "$(slow_restart)" 400
succeeds "the restart brings the socket back" systemctl is-active paddock.socket

(
  cd /etc/paddock
  umask 077
  echo secret >redis-password
  openssl req -config /dev/null -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout tls.key -out tls.crt 2>/dev/null
  chgrp gitlab-www tls.*
  chmod g+r tls.*
  echo 'password_file = "/run/credentials/paddock.service/redis-password"' >>paddock.toml
)
redis-cli -s $redis config set requirepass secret >/dev/null
printf '%s\n' '[Service]' LoadCredential=redis-password:/etc/paddock/redis-password \
  'Environment=PADDOCK_TLS_CERT=/etc/paddock/tls.crt PADDOCK_TLS_KEY=/etc/paddock/tls.key' >$drop_ins/secrets.conf
systemctl daemon-reload
succeeds "it starts with a password that only root can read" systemctl restart paddock
eventually "it logs in to Redis" has_metric 'paddock_redis_up 1'
succeeds "the check before a reload can read that password" systemctl reload paddock
eventually "it reloads" has_metric 'paddock_config_reloads_total\{result="ok"\} 1'
succeeds "a reload leaves the password in place" paddock check --connect --config /etc/paddock/paddock.toml
succeeds "it serves TLS with a key that its group can read" curl -sSk https://127.0.0.1:8282/
