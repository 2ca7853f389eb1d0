{{/*
Brings .Values into the one form that the templates read. Helm renders them in no promised order,
so each starts with this, and a second call changes nothing.
*/}}
{{- define "paddock.tidyValues" -}}
{{- $values := .Values -}}
{{- include "paddock.fill" (list $values (.Files.Get "files/defaults.yaml" | fromYaml)) -}}
{{- $_ := set $values "settings" ($values.settings | default (dict "threads" 2)) -}}
{{- include "paddock.unquote" (list $values.settings (list
  "threads" "concurrency" "queue" "db" "connections" "parked_polls" "header_bytes"
  "hand_back" "adaptive" "access")) -}}
{{- include "paddock.unquote" (list $values.podSecurityContext (list
  "runAsUser" "runAsGroup" "fsGroup" "supplementalGroups" "runAsNonRoot")) -}}
{{- include "paddock.unquote" (list $values.route.httproute.parentRefs (list "port")) -}}
{{- include "paddock.unquote" (list $values.tolerations (list "tolerationSeconds")) -}}
{{- range $values.networkPolicy.egress -}}
{{- include "paddock.unquote" (list (.).ports (list "port" "endPort")) -}}
{{- end -}}

{{- $root := trimAll "/" $values.gitlab.relativeUrlRoot -}}
{{- $_ = set $values.gitlab "relativeUrlRoot" (empty $root | ternary "" (print "/" $root)) -}}
{{- $_ = set $values.route "host" (lower $values.route.host) -}}

{{- include "paddock.asWords" (list $values "trustedProxies") -}}
{{- include "paddock.asWords" (list $values.route "runners") -}}
{{- range $key := list "sharedLabels" "podLabels" "podAnnotations" "nodeSelector" -}}
{{- include "paddock.asStrings" (list $values $key) -}}
{{- end -}}
{{- range list $values.route $values.service $values.serviceAccount -}}
{{- include "paddock.asStrings" (list . "annotations") -}}
{{- end -}}
{{- include "paddock.asStrings" (list $values.monitoring "labels") -}}
{{- range $values.extraEnv -}}
{{- if hasKey . "value" }}{{ $_ = set . "value" (include "paddock.text" .value) }}{{ end -}}
{{- end -}}
{{- end -}}

{{/*
Takes a map and its defaults. Helm's own merge would also replace a 0 or a false. A number or a
boolean in quotes, as tools that substitute text write them, gets its default's type.
*/}}
{{- define "paddock.fill" -}}
{{- $map := first . -}}
{{- range $key, $default := last . -}}
{{- $given := index $map $key -}}
{{- if kindIs "invalid" $given -}}
{{- $_ := set $map $key $default -}}
{{- else if kindIs "map" $default -}}
{{- include "paddock.fill" (list $given $default) -}}
{{- else if and (kindIs "string" $given) (kindIs "bool" $default) -}}
{{- $_ := set $map $key (eq $given "true") -}}
{{- else if and (kindIs "string" $given) (kindIs "float64" $default) (regexMatch "^[0-9]+$" $given) -}}
{{- $_ := set $map $key (atoi $given) -}}
{{- end -}}
{{- end -}}
{{- end -}}

{{/*
Takes any value, and the keys within it that hold numbers or booleans. It goes by name, since a
user called "1234" must stay text.
*/}}
{{- define "paddock.unquote" -}}
{{- $within := first . -}}
{{- $keys := last . -}}
{{- if kindIs "slice" $within -}}
{{- range $within }}{{ include "paddock.unquote" (list . $keys) }}{{ end -}}
{{- else if kindIs "map" $within -}}
{{- range $key, $value := $within -}}
{{- $bare := regexReplaceAll `"(0|[1-9][0-9]*|true|false)"` (toJson $value) "${1}" -}}
{{- if kindIs "map" $value -}}
{{- include "paddock.unquote" (list $value $keys) -}}
{{- else if has $key $keys -}}
{{- $_ := set $within $key (printf `{"bare": %s}` $bare | fromJson).bare -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- end -}}

{{/* Takes a switch of another chart: a boolean, one in quotes, or {enabled: ...}. Empty for off. */}}
{{- define "paddock.isOn" -}}
{{- $switch := . -}}
{{- if kindIs "map" . }}{{ $switch = .enabled }}{{ end -}}
{{- if eq (toString $switch | lower) "true" }}yes{{ end -}}
{{- end -}}

{{/* Takes one of Kubernetes' quantities. 0 if there is none, or if its unit is one that nobody uses. */}}
{{- define "paddock.quantity" -}}
{{- $text := . | default "" | toString -}}
{{- $unit := regexFind "[A-Za-z]*$" $text -}}
{{- $units := dict "m" 0.001 "" 1 "k" 1e3 "M" 1e6 "G" 1e9 "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 -}}
{{ mulf (trimSuffix $unit $text) (get $units $unit) }}
{{- end -}}

{{/* Takes text. Empty unless it is an IP address, with or without the length of a prefix. */}}
{{- define "paddock.isNetwork" -}}
{{- $byte := `(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])` -}}
{{- $v4 := printf `(%s\.){3}%s` $byte $byte -}}
{{- $v6 := regexReplaceAll `/(12[0-8]|1[01][0-9]|[1-9]?[0-9])$` . "" -}}
{{- $v6 = regexReplaceAll (printf `:%s$` $v4) $v6 ":0:0" -}}
{{- $shape := regexReplaceAll `[0-9A-Fa-f]{1,4}` $v6 "0" -}}
{{- $isShort := and (regexMatch `^(0(:0)*)?::(0(:0)*)?$` $shape) (lt (len (replace ":" "" $shape)) 8) -}}
{{- if or $isShort (eq $shape "0:0:0:0:0:0:0:0") (regexMatch (printf `^%s(/(3[0-2]|[12]?[0-9]))?$` $v4) .) }}yes{{ end -}}
{{- end -}}

{{/* Takes an address, or either side of an IPv6 address's "::", and writes it in binary. */}}
{{- define "paddock.addressBits" -}}
{{- range splitList ":" . | compact -}}
{{- if contains "." . }}{{ range splitList "." . }}{{ printf "%08b" (atoi .) }}{{ end -}}
{{- else }}{{ printf "%016b" (int (print "0x" .)) }}{{ end -}}
{{- end -}}
{{- end -}}

{{/* Takes a network, and writes its family and its fixed bits. Those of a wider one are a prefix. */}}
{{- define "paddock.networkBits" -}}
{{- $parts := splitList "/" . -}}
{{- $sides := splitList "::" (first $parts) -}}
{{- $bits := include "paddock.addressBits" (first $sides) -}}
{{- range rest $sides -}}
{{- $end := include "paddock.addressBits" . -}}
{{- $bits = print $bits (repeat (sub 128 (add (len $bits) (len $end)) | int) "0") $end -}}
{{- end -}}
{{- len $bits }}:{{ range rest $parts }}{{ trunc (atoi .) $bits }}{{ else }}{{ $bits }}{{ end -}}
{{- end -}}

{{/* Takes text. Empty unless it is a short token, which GitLab shows without any prefix. */}}
{{- define "paddock.isShortToken" -}}
{{- if and (regexMatch "^[A-Za-z0-9_-]{8,9}$" .) (not (regexMatch "glrtr?-|^t[123]_|^GR134894" .)) }}yes{{ end -}}
{{- end -}}

{{/* A scalar as it was typed. Helm holds a file's numbers as floats, and would print 1e+06. */}}
{{- define "paddock.text" -}}
{{- if kindIs "string" . }}{{ . }}{{ else if not (kindIs "invalid" .) }}{{ toJson . }}{{ end -}}
{{- end -}}

{{/* Takes a map and a key, which holds a list, or one string with commas or spaces. */}}
{{- define "paddock.asWords" -}}
{{- $given := index (first .) (last .) | default list -}}
{{- $words := list -}}
{{- range kindIs "slice" $given | ternary $given (list $given) -}}
{{- $words = concat $words (regexFindAll `[^,\s]+` (include "paddock.text" .) -1) -}}
{{- end -}}
{{- $_ := set (first .) (last .) $words -}}
{{- end -}}

{{/* Takes a map and a key, which holds labels or annotations. Kubernetes takes only strings. */}}
{{- define "paddock.asStrings" -}}
{{- $strings := dict -}}
{{- range $key, $value := index (first .) (last .) -}}
{{- if not (kindIs "invalid" $value) }}{{ $_ := set $strings $key (include "paddock.text" $value) }}{{ end -}}
{{- end -}}
{{- $_ := set (first .) (last .) $strings -}}
{{- end -}}
