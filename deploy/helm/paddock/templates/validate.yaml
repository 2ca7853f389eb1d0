{{- /* Refusals that need a reason, or that span several values. The schema has the rest. */ -}}

{{- range $value := list "sharedLabels" "podLabels" }}
{{- $labels := get $.Values $value | default dict }}
{{- range $key := include "paddock.selector" $ | fromYaml | keys }}
{{- if hasKey $labels $key }}
{{- fail (printf "%s: %s is how this chart tells its own pods from others; use another label" $value $key) }}
{{- end }}
{{- end }}
{{- if hasKey $labels "gitlab.com/webservice-name" }}
{{- fail (printf "%s: GitLab's Service selects by gitlab.com/webservice-name; use another label" $value) }}
{{- end }}
{{- end }}
{{- $labels := merge dict (.Values.podLabels | default dict) (.Values.sharedLabels | default dict) }}
{{- if and (hasKey $labels "app") (hasKey $labels "release") }}
{{- fail "sharedLabels and podLabels: GitLab's Services and network policies select by app and release together; use only one of them" }}
{{- end }}

{{- $owners := dict
  "listeners" "ipv6"
  "admin_listeners" "ipv6"
  "relative_url_root" "gitlab.relativeUrlRoot"
  "admin_token_file" "adminTokenSecret"
  "trusted_proxies" "trustedProxies"
  "poll.duration" "poll.durationSeconds"
  "poll.on_wake" "poll.onWake"
  "poll.share_searches" "poll.shareSearchesSeconds"
  "drain.delay" "drain.delaySeconds"
  "drain.timeout" "drain.workSeconds"
  "jobs_upstream.urls" "gitlab.pumaUrl"
  "upstream.urls" "gitlab.workhorseUrl"
  "redis.url" "redis.url"
  "redis.password" "redis.password.secret"
  "redis.password_file" "redis.password.secret"
  "redis.sentinel.master" "redis.sentinel.master"
  "redis.sentinel.urls" "redis.sentinel.urls"
  "redis.sentinel.password" "redis.sentinel.password.secret"
  "redis.sentinel.password_file" "redis.sentinel.password.secret" }}
{{- $settings := include "paddock.dottedKeys" (dict "prefix" "" "table" .Values.settings) }}
{{- range $key, $owner := $owners }}
{{- if contains (printf "\n%s = " $key) $settings }}
{{- fail (printf "settings.%s is the chart's to set; use the value %s" $key $owner) }}
{{- end }}
{{- end }}

{{- if and .Values.poll.shareSearchesSeconds (ne .Values.poll.onWake "recall") }}
{{- fail "poll.shareSearchesSeconds needs poll.onWake=recall" }}
{{- end }}

{{- with .Values.redis }}
{{- range append .sentinel.urls .url }}
{{- if regexMatch "://[^@]*:.*@" . }}
{{- fail "redis: a password in a URL would end up in a ConfigMap; name its Secret in redis.password or redis.sentinel.password" }}
{{- end }}
{{- end }}
{{- if and .sentinel.urls .url }}
{{- fail "redis: set url or sentinel.urls, not both" }}
{{- end }}
{{- if ne (empty .sentinel.urls) (empty .sentinel.master) }}
{{- fail "redis.sentinel: set master and urls together" }}
{{- end }}
{{- end }}

{{- with .Values.route }}
{{- if and (eq .kind "httproute") (eq .traffic "all") (not .httproute.parentRefs) }}
{{- fail "route.httproute.parentRefs: GitLab's listener takes only GitLab's own host; name a listener for route.host" }}
{{- end }}
{{- if and .ingress.hashByRunnerToken (eq .kind "httproute") }}
{{- fail "route.ingress.hashByRunnerToken: an HTTPRoute cannot hash; use route.httproute.envoy, or attach your gateway's own policy" }}
{{- end }}
{{- if and .ingress.hashByRunnerToken (eq .traffic "all") }}
{{- fail "route.ingress.hashByRunnerToken: uploads and clones carry no Runner-Token and would all land on one pod; it needs route.traffic=polls" }}
{{- end }}
{{- end }}

{{- if and (.Values.networkPolicy).enabled (not .Values.networkPolicy.from) }}
{{- fail "networkPolicy.from: name the pods of your ingress controller or gateway, or no poll could reach Paddock" }}
{{- end }}

{{- if and .Values.autoscaling.enabled (gt (int .Values.replicas) (int .Values.autoscaling.maxReplicas)) }}
{{- fail "replicas is above autoscaling.maxReplicas" }}
{{- end }}
