# Has systemd read the units, with the built binary in place of the installed one.
source deploy/checks/common.sh

mkdir "$scratch/paddock.service.d"
cp deploy/systemd/paddock.socket "$scratch"
cp deploy/systemd/omnibus.conf "$scratch/paddock.service.d"
sed "s|/usr/local/bin/paddock|$(command -v paddock)|" deploy/systemd/paddock.service >"$scratch/paddock.service"

# A misspelt directive only gets a warning. Those about the host's own units are not ours to mend.
report=$(systemd-analyze verify --recursive-errors=no "$scratch"/paddock.{service,socket} 2>&1) || fail "$report"
expect "systemd-analyze verify has no remark" "$(grep -e paddock -e omnibus <<<"$report")" ""

succeeds "systemd rates the service's exposure at 2.0 of 10 or less" \
  systemd-analyze security --offline=true --threshold=20 "$scratch/paddock.service"
