{{- /* Refusals that need a reason or a tidied value, or that span several. The schema has the rest. */ -}}
{{- include "paddock.tidyValues" . }}

{{- if eq (toString .Values.enabled) "false" }}
{{- fail "enabled=false works only in a parent chart, whose Chart.yaml must give this dependency a condition, such as paddock.enabled" }}
{{- end }}

{{- $ranges := dict
  "poll.durationSeconds" (list 0 240)
  "poll.shareSearchesSeconds" (list 0 1800)
  "drain.delaySeconds" (list 0 3600)
  "drain.workSeconds" (list 1 82800)
  "route.weight" (list 0 100)
  "route.httproute.envoy.maxConnections" (list 1 2147483647)
  "replicas" (list 1 2147483647)
  "autoscaling.maxReplicas" (list 1 2147483647)
  "autoscaling.cpuUtilization" (list 1 2147483647)
  "autoscaling.parkedPolls" (list 0 2147483647)
  "minReadySeconds" (list 0 500) }}
{{- range $path, $range := $ranges }}
{{- $value := $.Values }}
{{- range splitList "." $path }}{{ $value = index $value . }}{{ end }}
{{- if or (lt (int $value) (first $range)) (gt (int $value) (last $range)) }}
{{- fail (printf "%s takes a number from %d to %d" $path (first $range) (last $range)) }}
{{- end }}
{{- end }}

{{- with .Values.image }}
{{- if has (kindOf .tag) (list "float64" "int64") }}
{{- fail "image.tag was read as a number, which turns 1.10 into 1.1; put it in quotes, or use --set-string" }}
{{- end }}
{{- if regexMatch "[:@][^/]*$" .repository }}
{{- fail "image.repository has a tag or a digest; put that in image.tag or image.digest" }}
{{- end }}
{{- end }}

{{- if eq .Values.poll.onWake "dispatch" }}
{{- fail "poll.onWake: dispatch was removed, since it could strand jobs. Set poll.onWake=recall, which is as fast" }}
{{- else if not (has .Values.poll.onWake (list "recall" "release")) }}
{{- fail "poll.onWake takes recall or release" }}
{{- end }}

{{- range .Values.trustedProxies }}
{{- if not (include "paddock.isNetwork" .) }}
{{- fail (printf "trustedProxies: %q is neither an address nor a network such as 10.244.0.0/16" .) }}
{{- end }}
{{- end }}

{{- /* No rollout would show a bad rule, since running pods take these from their file. */}}
{{- $earlierConditions := list }}
{{- range $index, $rule := .Values.rules }}
{{- $conditions := dict }}
{{- $entry := printf "rules: entry %d" (add1 $index) }}
{{- range $key, $value := omit $rule "delay" "hold" }}
{{- $text := include "paddock.text" $value }}
{{- if not (trim $text) }}
{{- fail (printf "%s has an empty %s. Give one, or leave the key out if the rule is for everyone" $entry $key) }}
{{- else if and (eq $key "token") (not (include "paddock.isShortToken" $text)) }}
{{- fail (printf "%s has no short token. Give, in quotes, the 8 characters that GitLab shows after the runner's number, and never a whole token or its prefix" $entry) }}
{{- else if and (eq $key "address") (not (include "paddock.isNetwork" $text)) }}
{{- fail (printf "%s has %q, which is neither an address nor a network such as 10.1.0.0/16" $entry $text) }}
{{- else if and (eq $key "system_id") (not (and (regexMatch "^[!-~]{1,14}$" $text) (contains "_" $text))) }}
{{- fail (printf "%s needs a system_id as `paddock runners` shows it, such as s_0123456789ab" $entry) }}
{{- else if and (eq $key "tag") (contains "," $text) }}
{{- fail (printf "%s has several tags; write a rule for each" $entry) }}
{{- else if and (eq $key "tag") (not $.Values.gitlab.apiTokenSecret) }}
{{- fail (printf "%s has a tag, and Paddock knows runners' tags only with gitlab.apiTokenSecret" $entry) }}
{{- end }}
{{- /* As Paddock compares it, and written so that a condition that covers this one is a prefix of it. */}}
{{- if eq $key "address" }}
{{- $_ := set $conditions $key (include "paddock.networkBits" $text) }}
{{- else }}
{{- $_ := set $conditions $key (eq $key "token" | ternary (trunc 8 $text) (trim $text) | quote) }}
{{- end }}
{{- end }}
{{- if eq (empty $rule.delay) (ne (toString $rule.hold) "true") }}
{{- fail (printf "%s needs either a delay, such as 10s, or hold: true" $entry) }}
{{- end }}
{{- with $rule.delay }}
{{- $milliseconds := 0 }}
{{- range regexFindAll "[0-9]+[a-z]+" . -1 }}
{{- $unit := get (dict "ms" 1 "s" 1000 "m" 60000 "h" 3600000) (regexFind "[a-z]+" .) }}
{{- $milliseconds = add $milliseconds (mul (regexFind "[0-9]+" . | atoi) $unit) }}
{{- end }}
{{- if or (le $milliseconds 0) (gt $milliseconds 1800000) }}
{{- fail (printf "%s needs a delay above 0s, and of 30m at most; for longer, use hold: true" $entry) }}
{{- end }}
{{- end }}
{{- range $before, $earlier := $earlierConditions }}
{{- $shadows := true }}
{{- range $key, $value := $earlier }}
{{- $shadows = and $shadows (hasPrefix $value (get $conditions $key)) }}
{{- end }}
{{- if $shadows }}
{{- fail (printf "%s can never apply, since the first rule that matches does; move it before entry %d" $entry (add1 $before)) }}
{{- end }}
{{- end }}
{{- $earlierConditions = append $earlierConditions $conditions }}
{{- end }}

{{- range $value := list "sharedLabels" "podLabels" }}
{{- $labels := get $.Values $value }}
{{- range $key := include "paddock.selector" $ | fromYaml | keys }}
{{- if hasKey $labels $key }}
{{- fail (printf "%s: %s is how this chart tells its own pods from others; use another label" $value $key) }}
{{- end }}
{{- end }}
{{- if hasKey $labels "gitlab.com/webservice-name" }}
{{- fail (printf "%s: GitLab's Service selects by gitlab.com/webservice-name; use another label" $value) }}
{{- end }}
{{- end }}
{{- $labels := merge dict .Values.podLabels .Values.sharedLabels }}
{{- if and (hasKey $labels "app") (hasKey $labels "release") }}
{{- fail "sharedLabels and podLabels: GitLab's Services and network policies select by app and release together; use only one of them" }}
{{- end }}

{{- $owners := dict
  "listeners" "ipv6"
  "admin_listeners" "ipv6"
  "relative_url_root" "gitlab.relativeUrlRoot"
  "admin_token_file" "adminTokenSecret"
  "gitlab.api_token_file" "gitlab.apiTokenSecret"
  "rules" "rules"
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

{{- with .Values.redis }}
{{- range $login := list (dict "urls" (list .url) "password" .password) .sentinel }}
{{- range .urls }}
{{- /* To Paddock a lone word before the @ is the password, unless one is set apart. */}}
{{- if regexMatch ($login.password.enabled | ternary "://[^@]*:.*@" "@") . }}
{{- fail "redis: a password in a URL would end up in a ConfigMap; name its Secret in redis.password or redis.sentinel.password. Without such a Secret, a user goes in settings.redis.username or settings.redis.sentinel.username" }}
{{- end }}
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
{{- if regexMatch `^([0-9]+\.){3}[0-9]+$` .host }}
{{- fail (printf "route.host: %q is an address, and Kubernetes routes only by name" .host) }}
{{- end }}
{{- $label := `[a-z0-9]([a-z0-9-]*[a-z0-9])?` }}
{{- if or (gt (len .host) 253) (not (regexMatch (printf `^%s(\.%s)*$` $label $label) .host)) }}
{{- fail (printf "route.host: %q is not a host's name; leave out any scheme, port or path, as in gitlab.example.com" .host) }}
{{- end }}
{{- range $index, $runner := .runners }}
{{- /* The entry is not quoted, since it may be a whole token. */}}
{{- if not (include "paddock.isShortToken" $runner) }}
{{- fail (printf "route.runners: entry %d is not a short token. Give, in quotes, the 8 characters that GitLab shows after the runner's number, as in #12 (AbCd1234), and never a whole token or its prefix" (add1 $index)) }}
{{- end }}
{{- end }}
{{- if ne .kind "none" }}
{{- if and .runners (lt (int .weight) 100) }}
{{- fail "route.runners and route.weight are two kinds of trial. Set route.weight=100 to move just the named runners, or route.kind=none to hand all back" }}
{{- end }}
{{- if and .runners (eq .traffic "all") }}
{{- fail "route.runners needs route.traffic=polls. With all traffic, a runner moves when you give it the new host" }}
{{- end }}
{{- $isNginx := include "paddock.isIngressNginx" $ }}
{{- if and (eq .kind "ingress") (include "paddock.isTrial" $) (not $isNginx) }}
{{- fail (printf "route: only ingress-nginx can divide an Ingress's polls for a trial. Use route.kind=httproute, or route.ingress.controller=ingress-nginx if the class %q is one of its" (include "paddock.ingressClass" $)) }}
{{- end }}
{{- $reachesWorkhorse := or (and (eq .kind "ingress") $isNginx) (and (eq .traffic "all") (not $.Values.gitlab.workhorseUrl)) }}
{{- if and $reachesWorkhorse (not $.Values.gitlab.workhorseTls.secretName) (include "paddock.workhorseHasTls" $) }}
{{- fail "gitlab.workhorseTls.secretName: GitLab's Workhorse takes only TLS. Name the Secrets that GitLab has in gitlab.webservice.workhorse.tls, as secretName and caSecretName" }}
{{- end }}
{{- if not $.Values.trustedProxies }}
{{- fail "trustedProxies is empty, so GitLab would see the balancer's address in place of each runner's, and fail the jobs of groups with an IP allow-list. List the network of the ingress controller or gateway, usually the pod network, as in --set 'trustedProxies={10.244.0.0/16}'" }}
{{- end }}
{{- end }}
{{- end }}

{{- range $name, $limit := (.Values.resources).limits }}
{{- $request := get ($.Values.resources.requests | default dict) $name }}
{{- $most := include "paddock.quantity" $limit | float64 }}
{{- if and $most (gt (include "paddock.quantity" $request | float64) $most) }}
{{- fail (printf "resources.limits.%s is below the request of %v; lower resources.requests.%s too" $name $request $name) }}
{{- end }}
{{- end }}

{{- if and .Values.networkPolicy.enabled (not .Values.networkPolicy.from) }}
{{- fail "networkPolicy.from: name the pods of your ingress controller or gateway, or no poll could reach Paddock" }}
{{- end }}

{{- if and .Values.autoscaling.enabled (gt (int .Values.replicas) (int .Values.autoscaling.maxReplicas)) }}
{{- fail "replicas is above autoscaling.maxReplicas" }}
{{- end }}
