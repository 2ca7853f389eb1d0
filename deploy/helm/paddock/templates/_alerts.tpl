{{/* The rules of files/alerts.yaml, as monitoring.alertRules has them. */}}
{{- define "paddock.alertRules" -}}
{{- $monitoring := .Values.monitoring -}}
{{- /* Narrowed to this release, or two releases would each raise the other's alerts. */ -}}
{{- $release := printf "job=%q, namespace=%q" (include "paddock.name" .) .Release.Namespace -}}
{{- $file := .Files.Get "files/alerts.yaml" | replace `job="paddock"` $release | fromYaml -}}
{{- $changes := $monitoring.alertRules | default dict -}}
{{- $runbook := $monitoring.runbookUrl | default "" | trim -}}
{{- if not (regexMatch `^(https?://[^\s#{}]+)?$` $runbook) -}}
{{- fail "monitoring.runbookUrl takes the http or https address of docs/alerts.md, without a #section" -}}
{{- end -}}

{{- $names := list -}}
{{- $rules := list -}}
{{- range $rule := (first $file.groups).rules -}}
{{- $names = append $names $rule.alert -}}
{{- $change := get $changes $rule.alert | default dict | deepCopy -}}
{{- if and (eq $rule.alert "PaddockPodsLost") (not (include "paddock.text" $change.threshold)) -}}
{{- $_ := set $change "threshold" (int $.Values.replicas) -}}
{{- end -}}
{{- $tuning := dict "rule" $rule "change" $change "path" (print "monitoring.alertRules." $rule.alert) "scrape" $monitoring.scrapeInterval -}}
{{- range list "paddock.setFor" "paddock.setWindow" "paddock.setThreshold" "paddock.setLabels" -}}
{{- include . $tuning -}}
{{- end -}}
{{- if $runbook -}}
{{- $_ := set $rule.annotations "runbook_url" (printf "%s#%s" $runbook (lower $rule.alert)) -}}
{{- end -}}
{{- if ne (toString $change.enabled) "false" }}{{ $rules = append $rules $rule }}{{ end -}}
{{- end -}}

{{- range $name, $_ := $changes -}}
{{- if not (has $name $names) -}}
{{- fail (printf "monitoring.alertRules: there is no alert %q. There are %s" $name (sortAlpha $names | join ", ")) -}}
{{- end -}}
{{- end -}}
{{ toYaml $rules }}
{{- end -}}

{{/* Takes a value's path, and its text, which must be one of Prometheus's durations. */}}
{{- define "paddock.seconds" -}}
{{- if not (and (last .) (regexMatch "^(0|([0-9]{1,4}d)?([0-9]{1,5}h)?([0-9]{1,6}m)?([0-9]{1,8}s)?)$" (last .))) -}}
{{- fail (printf "%s is %q, and takes a time such as 90s, 5m or 1h30m" (first .) (last .)) -}}
{{- end -}}
{{- $seconds := 0 -}}
{{- range regexFindAll "[0-9]+[a-z]" (last .) -1 -}}
{{- $unit := get (dict "s" 1 "m" 60 "h" 3600 "d" 86400) (regexFind "[a-z]" .) -}}
{{- $seconds = add $seconds (mul (regexFind "[0-9]+" . | atoi) $unit) -}}
{{- end -}}
{{ $seconds }}
{{- end -}}

{{- define "paddock.setFor" -}}
{{- with include "paddock.text" .change.for -}}
{{- $_ := include "paddock.seconds" (list (print $.path ".for") .) -}}
{{- $_ = set $.rule "for" . -}}
{{- end -}}
{{- end -}}

{{/* A rate needs two scrapes, so an alert whose window holds fewer would never fire. */}}
{{- define "paddock.setWindow" -}}
{{- $own := regexFind `\[[0-9]+[smh]` .rule.expr | trimPrefix "[" -}}
{{- $given := include "paddock.text" .change.window -}}
{{- if $own -}}
{{- $window := $given | default $own -}}
{{- $scrape := include "paddock.seconds" (list "monitoring.scrapeInterval" .scrape) | atoi -}}
{{- if lt (include "paddock.seconds" (list (print .path ".window") $window) | atoi) (mul 3 $scrape) -}}
{{- if $given -}}
{{- fail (printf "%s.window must be at least three times monitoring.scrapeInterval, which is %s" .path .scrape) -}}
{{- end -}}
{{- $window = printf "%ds" (mul 3 $scrape) -}}
{{- end -}}
{{- $expr := .rule.expr | replace (printf "[%s]" $own) (printf "[%s]" $window) -}}
{{- $_ := set .rule "expr" (replace (printf "[%s:15s]" $own) (printf "[%s:%s]" $window .scrape) $expr) -}}
{{- else if $given -}}
{{- fail (printf "%s has no window; set its \"for\"" .path) -}}
{{- end -}}
{{- end -}}

{{- define "paddock.setThreshold" -}}
{{- $marked := regexFind "[0-9.]+ # threshold" .rule.expr -}}
{{- $own := trimSuffix " # threshold" $marked -}}
{{- $given := include "paddock.text" .change.threshold -}}
{{- if not $given -}}
{{- else if not $own -}}
{{- fail (printf "%s has no threshold" .path) -}}
{{- else if not (regexMatch `^[0-9]*\.?[0-9]+$` $given) -}}
{{- fail (printf "%s.threshold is %q, and takes a plain number such as %s" .path $given $own) -}}
{{- else if and (hasPrefix "0." $own) (ge (float64 $given) 1.0) -}}
{{- fail (printf "%s.threshold is a share below 1, such as %s, and not a percentage" .path $own) -}}
{{- end -}}
{{- if $own }}{{ $_ := set .rule "expr" (replace $marked ($given | default $own) .rule.expr) }}{{ end -}}
{{- end -}}

{{- define "paddock.setLabels" -}}
{{- include "paddock.asStrings" (list .change "labels") -}}
{{- range $name, $value := .change.labels -}}
{{- if not (regexMatch "^[A-Za-z][A-Za-z0-9_]*$" $name) -}}
{{- fail (printf "%s.labels has %q, and Prometheus takes only letters, digits and underscores in a name" $.path $name) -}}
{{- end -}}
{{- $_ := set $.rule.labels $name $value -}}
{{- end -}}
{{- end -}}
