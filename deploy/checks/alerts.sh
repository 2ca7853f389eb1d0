# The values that tune alerts. tests/deploy/alerts runs the rendered rules in Prometheus.
source deploy/checks/common.sh

# alerts NAME [HELM ARGUMENTS]: the rendered rules by name, which promtool must accept.
alerts() {
  render paddock --set monitoring.alerts=true "${@:2}" >"$scratch/$1.json"
  query "$1" PrometheusRule .spec >"$scratch/$1.rules"
  succeeds "$1: the rules parse" promtool check rules "$scratch/$1.rules"
  jq '[.groups[].rules[] | {(.alert): .}] | add' "$scratch/$1.rules" >"$scratch/$1.alerts"
}

# of NAME FILTER
of() { jq --raw-output --compact-output "$2" "$scratch/$1.alerts"; }

ranges='[.expr | scan("\\[([^]]*)]")[]] | unique | join(" ")'
limits='[.expr | scan("[<>] ([0-9.]+)")[]] | join(" ")'

alerts plain
expect "untuned, the rules are those of the file" \
  "$(of plain 'del(.PaddockPodsLost) | map(.expr |= gsub(", namespace=\"gitlab\""; ""))' | jq --sort-keys .)" \
  "$(yq --output-format json "$chart/files/alerts.yaml" |
    jq --sort-keys '.groups[].rules | map(select(.alert != "PaddockPodsLost") | .expr |= sub(" # threshold"; ""))')"
expect "every rule is narrowed to the release" "$(of plain '[.[].expr | scan("\\{[^}]*")] | all(contains("namespace=\"gitlab\""))')" true

cat >"$scratch/tuned.yaml" <<'END'
replicas: 5
monitoring:
  runbookUrl: https://wiki.example.com/paddock/alerts?view=1
  alertRules:
    PaddockNoPolls: {enabled: false}
    PaddockShedding: {enabled: "false"}
    PaddockRailsErrors: {for: 10m, window: 1m30s, threshold: 0.2, labels: {severity: warning, team: 42}}
    PaddockWrongRedis: {window: 2m, threshold: "0.5"}
    PaddockJobsHandedBack: {for: 0, threshold: 0}
    PaddockCertificateExpiring: {threshold: 30, for: , labels: }
    PaddockDown:
END
for program in helm "$helm_3"; do
  helm=$program alerts tuned --values "$scratch/tuned.yaml"
  expect "an alert can be turned off" "$(jq --slurp -c '(.[0] | keys) - (.[1] | keys)' "$scratch"/{plain,tuned}.alerts)" '["PaddockNoPolls","PaddockShedding"]'
  expect "or tuned" "$(of tuned ".PaddockRailsErrors | [.for, ($ranges), ($limits), .labels]")" '["10m","1m30s","0.2 0.5",{"severity":"warning","team":"42"}]'
  expect "other ranges and numbers stay" "$(of tuned ".PaddockWrongRedis | [($ranges), ($limits)]")" '["2m 30m","0.5 0"]'
  expect "zero is not the default" "$(of tuned ".PaddockJobsHandedBack | [.for, ($limits)]")" '["0","0"]'
  expect "an empty key is" "$(of tuned ".PaddockCertificateExpiring | [.for, ($limits)]")" '["10m","30"]'
  expect "pods are missed below the replicas" "$(of tuned ".PaddockPodsLost | $limits")" "0 5 0.5"
  expect "each alert links to its own section" \
    "$(of tuned 'all(.annotations.runbook_url == "https://wiki.example.com/paddock/alerts?view=1#\(.alert | ascii_downcase)")')" true
done

alerts silent --set "$(of plain 'keys | map("monitoring.alertRules.\(.).enabled=false") | join(",")')"
expect "every alert can be turned off" "$(of silent length)" 0
alerts seldom --set monitoring.scrapeInterval=2m
expect "a window grows to hold three scrapes" "$(of seldom "[.PaddockRailsErrors, .PaddockRunnersRefused | $ranges]")" '["360s","15m"]'

while read -r words values; do
  refused "$words" helm template paddock "$chart" --values "$required" --set "monitoring.alerts=true,monitoring.$values"
done <<'END'
PaddockRailsErrors alertRules.RailsErrors.enabled=false
severity           alertRules.PaddockDown.severity=warning
object             alertRules.PaddockDown=false
1h30m              alertRules.PaddockDown.for=300
1h30m              alertRules.PaddockDown.for=5min
1h30m              alertRules.PaddockShedding.window=5m]
window             alertRules.PaddockDown.window=5m
scrapeInterval     alertRules.PaddockShedding.window=30s
threshold          alertRules.PaddockDown.threshold=1
percentage         alertRules.PaddockRailsErrors.threshold=5
number             alertRules.PaddockRailsErrors.threshold=5%
number             alertRules.PaddockRailsErrors.threshold=-1
underscores        alertRules.PaddockDown.labels.cost-centre=ci
https              runbookUrl=wiki/paddock
section            runbookUrl=https://wiki.example.com/alerts#top
END
