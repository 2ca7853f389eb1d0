{{/*
Paddock counts 6.5 KiB for a parked poll and lets them fill 65% of its memory limit, which makes
100 to the MiB. Empty if there is no limit, or if it is in a unit that nobody uses for memory.
*/}}
{{- define "paddock.parkedPolls" -}}
{{- $limit := dig "limits" "memory" "" (.Values.resources | default dict) | toString -}}
{{- $unit := regexFind "[A-Za-z]*$" $limit -}}
{{- $bytes := dict "" 1 "k" 1e3 "M" 1e6 "G" 1e9 "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 -}}
{{- with divf (mulf (trimSuffix $unit $limit) (get $bytes $unit) 100) 1048576 | int }}{{ . }}{{ end -}}
{{- end -}}

{{/* The settings that follow from the chart's own values. */}}
{{- define "paddock.derivedSettings" -}}
{{- $gitlab := .Values.gitlab -}}
{{- $webservice := printf "http://%s" (include "paddock.webservice" .) -}}
{{- with $gitlab.relativeUrlRoot }}
relative_url_root: {{ quote . }}
{{- end }}
{{- if .Values.adminTokenSecret }}
admin_token_file: /etc/paddock/admin-token
{{- end }}
trusted_proxies: {{ toJson .Values.trustedProxies }}
poll:
  duration: {{ int .Values.poll.durationSeconds }}s
  on_wake: {{ .Values.poll.onWake }}
  {{- with int .Values.poll.shareSearchesSeconds }}
  share_searches: {{ . }}s
  {{- end }}
{{- if not (hasKey ((.Values.settings).limits | default dict) "parked_polls") }}
{{- with include "paddock.parkedPolls" . }}
limits:
  parked_polls: {{ . }}
{{- end }}
{{- end }}
drain:
  delay: {{ int .Values.drain.delaySeconds }}s
  timeout: {{ include "paddock.drainTimeoutSeconds" . }}s
jobs_upstream:
  urls: [{{ $gitlab.pumaUrl | default (printf "%s:8080" $webservice) | quote }}]
{{- if eq .Values.route.traffic "all" }}
upstream:
  urls: [{{ $gitlab.workhorseUrl | default (printf "%s:8181" $webservice) | quote }}]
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
{{- else }}
{{ $.prefix }}{{ $key }} = {{ toJson $value }}
{{- end }}
{{- end }}
{{- end -}}

{{/* Both sets of keys are written as they are, so Paddock would refuse one that is set twice. */}}
{{- define "paddock.toml" -}}
{{- $derived := include "paddock.derivedSettings" . | fromYaml -}}
{{- $any := .Values.ipv6 | ternary "[::]" "0.0.0.0" -}}
listeners = [{ addr = "{{ $any }}:8282" }]
admin_listeners = [{ addr = "{{ $any }}:9292" }]
{{- include "paddock.dottedKeys" (dict "prefix" "" "table" $derived) }}
{{- include "paddock.dottedKeys" (dict "prefix" "" "table" .Values.settings) }}
{{- end -}}

{{/* What the start-up probe tries: the jobs pool alone, since a pod can serve without Redis. */}}
{{- define "paddock.jobsPoolToml" -}}
{{- range list (include "paddock.derivedSettings" . | fromYaml) (.Values.settings | default dict) }}
{{- include "paddock.dottedKeys" (dict "prefix" "" "table" (pick . "relative_url_root" "jobs_upstream")) }}
{{- end }}
{{- end -}}
