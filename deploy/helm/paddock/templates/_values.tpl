{{/*
Brings .Values into the one form that the templates read. Helm renders them in no promised order,
so each starts with this, and a second call changes nothing.
*/}}
{{- define "paddock.tidyValues" -}}
{{- $values := .Values -}}
{{- include "paddock.fill" (list $values (.Files.Get "files/defaults.yaml" | fromYaml)) -}}
{{- $_ := set $values "settings" ($values.settings | default (dict "threads" 2)) -}}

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
