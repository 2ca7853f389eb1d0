{{/*
Paddock counts 6.5 KiB for a parked poll and lets them fill 65% of its memory limit, which makes
100 to the MiB. Empty if there is no limit, or if it is in a unit that nobody uses for memory.
*/}}
{{- define "paddock.parkedPolls" -}}
{{- $bytes := include "paddock.quantity" ((.Values.resources).limits).memory -}}
{{- with divf (mulf $bytes 100) 1048576 | int }}{{ . }}{{ end -}}
{{- end -}}

{{/* The settings that follow from the chart's own values. */}}
{{- define "paddock.derivedSettings" -}}
{{- $gitlab := .Values.gitlab -}}
{{- with $gitlab.relativeUrlRoot }}
relative_url_root: {{ quote . }}
{{- end }}
{{- if .Values.adminTokenSecret }}
admin_token_file: /etc/paddock/admin-token
{{- end }}
{{- if $gitlab.apiTokenSecret }}
gitlab:
  api_token_file: /etc/paddock/gitlab-api-token
{{- end }}
trusted_proxies: {{ toJson .Values.trustedProxies }}
poll:
  duration: {{ int .Values.poll.durationSeconds }}s
  on_wake: {{ .Values.poll.onWake }}
  {{- $canShare := and (eq .Values.poll.onWake "recall") (gt (int .Values.poll.durationSeconds) 0) }}
  share_searches: {{ $canShare | ternary .Values.poll.shareSearchesSeconds 0 | int }}s
{{- with include "paddock.parkedPolls" . }}
limits:
  parked_polls: {{ . }}
{{- end }}
drain:
  delay: {{ int .Values.drain.delaySeconds }}s
  timeout: {{ include "paddock.drainTimeoutSeconds" . }}s
jobs_upstream:
  urls: [{{ include "paddock.pumaUrl" . | quote }}]
{{- if eq .Values.route.traffic "all" }}
upstream:
  {{- if $gitlab.workhorseUrl }}
  urls: [{{ quote $gitlab.workhorseUrl }}]
  {{- else if $gitlab.workhorseTls.secretName }}
  urls: ["https://{{ include "paddock.gitlabService" . }}:8181"]
  tls:
    server_name: {{ include "paddock.workhorseTlsName" . }}
    {{- if $gitlab.workhorseTls.caSecretName }}
    ca_file: /etc/paddock/workhorse-ca.crt
    {{- end }}
  {{- else }}
  urls: ["http://{{ include "paddock.gitlabService" . }}:8181"]
  {{- end }}
{{- end }}
{{- with .Values.redis }}
redis:
  {{- if .password.enabled }}
  password_file: /etc/paddock/redis-password
  {{- end }}
  {{- if .sentinel.urls }}
  sentinel:
    master: {{ quote .sentinel.master }}
    urls: {{ toJson .sentinel.urls }}
    {{- if .sentinel.password.enabled }}
    password_file: /etc/paddock/sentinel-password
    {{- end }}
  {{- else }}
  url: {{ .url | default (printf "redis://%s-redis-master:6379" $gitlab.release) | quote }}
  {{- end }}
{{- end }}
{{- end -}}

{{/*
Writes a map as TOML with dotted keys. Helm holds every number as a float, which toToml would
write as 64.0; JSON's spelling of a value is also TOML's.
*/}}
{{- define "paddock.dottedKeys" -}}
{{- range $key, $value := .table }}
{{- if kindIs "map" $value }}
{{- include "paddock.dottedKeys" (dict "prefix" (printf "%s%s." $.prefix $key) "table" $value) }}
{{- else if not (kindIs "invalid" $value) }}
{{ $.prefix }}{{ $key }} = {{ toJson $value }}
{{- end }}
{{- end }}
{{- end -}}

{{/* Takes one of the rules, and writes it as an inline table. */}}
{{- define "paddock.rule" -}}
{{- $pairs := list -}}
{{- range $key, $value := . -}}
{{- $text := include "paddock.text" $value -}}
{{- if $text }}{{ $pairs = append $pairs (printf "%s = %s" $key (eq $key "hold" | ternary $text (toJson $text))) }}{{ end -}}
{{- end -}}
{ {{ join ", " $pairs }} }
{{- end -}}

{{- define "paddock.toml" -}}
{{- $settings := deepCopy .Values.settings -}}
{{- include "paddock.fill" (list $settings (include "paddock.derivedSettings" . | fromYaml)) -}}
{{- $any := .Values.ipv6 | ternary "[::]" "0.0.0.0" -}}
listeners = [{ addr = "{{ $any }}:8282" }
{{- if .Values.gitlab.workhorseTls.secretName -}}
, { addr = "{{ $any }}:8443", tls = { cert_file = "/etc/paddock/tls.crt", key_file = "/etc/paddock/tls.key" } }
{{- end }}]
admin_listeners = [{ addr = "{{ $any }}:9292" }]
{{- include "paddock.dottedKeys" (dict "prefix" "" "table" $settings) }}
{{- with .Values.rules }}
rules = [{{ range $index, $rule := . }}{{ if $index }}, {{ end }}{{ include "paddock.rule" $rule }}{{ end }}]
{{- end }}
{{- end -}}

{{/*
The file without the lines that running pods apply by themselves. A misspelt key or a malformed
value stays in, so that it stalls a rollout where someone sees it.
*/}}
{{- define "paddock.settingsForRestart" -}}
{{- $duration := `"([0-9]+(ms|s|m|h) ?)+"` -}}
{{- $pool := `(jobs_)?upstream` -}}
{{- $inPlace := list
  `log\.level = "(error|warn|info|debug)"`
  `(log\.access|poll\.hand_back|gate\.adaptive) = (true|false)`
  `(gate\.concurrency|gate\.queue|redis\.db) = [0-9]+`
  (print `(poll\.(duration|share_searches|outage_hold)|gate\.wait) = ` $duration)
  (print $pool `\.((connect|header|idle)_timeout|(resolve|health)_interval) = ` $duration)
  (print $pool `\.health_path = "/.*"`)
  (print `(` $pool `|redis|redis\.sentinel)\.tls\.((ca|cert|key)_file|server_name) = ".*"`)
  (print `(rules|trusted_proxies|(` $pool `|redis\.sentinel)\.urls) = .*`)
  `(poll\.on_wake|redis\.(url|sentinel\.master|(sentinel\.)?(username|password_file))) = ".*"` -}}
{{ regexReplaceAll (printf `(?m)\n(%s)$` (join "|" $inPlace)) (include "paddock.toml" .) "" }}
{{- end -}}

{{/* Takes the chart's context and a name. Empty unless extraEnv has that variable. */}}
{{- define "paddock.hasVariable" -}}
{{- range (first .).Values.extraEnv }}{{ if eq .name (last $) }}yes{{ end }}{{ end -}}
{{- end -}}
