{{/* As a dependency, the chart is named by its alias, which may have capitals or underscores. */}}
{{- define "paddock.chartName" -}}
{{ .Chart.Name | lower | replace "_" "-" }}
{{- end -}}

{{/* A Service's name starts with a letter and has no dot, which a release's need not. */}}
{{- define "paddock.name" -}}
{{- $chart := .Values.nameOverride | default (include "paddock.chartName" .) -}}
{{- $name := .Release.Name | replace "." "-" -}}
{{- if regexMatch "^[0-9]" $name -}}
{{- $name = printf "%s-%s" $chart $name -}}
{{- else if not (contains $chart $name) -}}
{{- $name = printf "%s-%s" $name $chart -}}
{{- end -}}
{{ regexReplaceAll "-+$" (.Values.fullnameOverride | default $name | trunc 63) "" }}
{{- end -}}

{{/* Takes the chart's context and a suffix, for which a long name makes room. */}}
{{- define "paddock.nameWith" -}}
{{ include "paddock.name" (first .) | trunc (sub 62 (len (last .)) | int) }}-{{ last . }}
{{- end -}}

{{/* No value reaches a selector, so none can make it match another release's pods. */}}
{{- define "paddock.selector" -}}
app.kubernetes.io/name: {{ include "paddock.chartName" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{/* Argo CD may put its own value in app.kubernetes.io/instance, on all but the pods. */}}
{{- define "paddock.serviceSelector" -}}
paddock-service: {{ include "paddock.name" . | quote }}
{{- end -}}

{{- define "paddock.commonLabels" -}}
{{ include "paddock.selector" . }}
{{- with .Values.sharedLabels }}
{{ toYaml . }}
{{- end }}
{{- end -}}

{{/* Flux appends +REVISION to the chart's version, and a label can have no plus. */}}
{{- define "paddock.labelValue" -}}
{{ regexReplaceAll "[^A-Za-z0-9]+$" (regexReplaceAll "[^A-Za-z0-9._-]" . "_" | trunc 63) "" }}
{{- end -}}

{{- define "paddock.labels" -}}
{{- $chart := dict
  "app.kubernetes.io/managed-by" .Release.Service
  "app.kubernetes.io/version" (include "paddock.labelValue" .Chart.AppVersion)
  "helm.sh/chart" (include "paddock.labelValue" (printf "%s-%s" .Chart.Name .Chart.Version)) -}}
{{ merge $chart (include "paddock.commonLabels" . | fromYaml) | toYaml }}
{{- end -}}

{{- define "paddock.metadata" -}}
name: {{ include "paddock.name" . | quote }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "paddock.labels" . | nindent 2 }}
{{- end -}}

{{/* Takes the chart's context and a map to lay over its metadata. An empty entry is left out. */}}
{{- define "paddock.metadataWith" -}}
{{- $metadata := include "paddock.metadata" (first .) | fromYaml -}}
{{- range $key, $value := last . -}}
{{- if $value }}{{ $metadata = mergeOverwrite $metadata (dict $key $value) }}{{ end -}}
{{- end -}}
{{ toYaml $metadata }}
{{- end -}}

{{- define "paddock.image" -}}
{{- $repository := .Values.image.repository -}}
{{- with .Values.global.imageRegistry -}}
{{- /* Docker's rule: the first part is a registry if it has a dot or a port, or is localhost. */ -}}
{{- $path := regexReplaceAll "^([^/]*[.:][^/]*|localhost)/" $repository "" -}}
{{- $repository = printf "%s/%s" (trimSuffix "/" .) $path -}}
{{- end -}}
{{- with .Values.image.digest -}}
{{ $repository }}@{{ . }}
{{- else -}}
{{ $repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end -}}
{{- end -}}

{{/* From each place where charts keep them, as names or as {name: ...}. */}}
{{- define "paddock.pullSecrets" -}}
{{- $secrets := list -}}
{{- $global := .Values.global -}}
{{- $gitlabs := and (kindIs "map" $global.image) $global.image.pullSecrets -}}
{{- range list .Values.imagePullSecrets .Values.image.pullSecrets $global.imagePullSecrets $gitlabs | compact -}}
{{- $given := kindIs "string" . | ternary (regexFindAll `[^,\s]+` (toString .) -1) . -}}
{{- range kindIs "map" . | ternary (list .) $given -}}
{{- $secrets = append $secrets (kindIs "map" . | ternary . (dict "name" .)) -}}
{{- end -}}
{{- end -}}
{{- with uniq $secrets }}{{ toYaml . }}{{ end -}}
{{- end -}}

{{- define "paddock.serviceAccount" -}}
{{- with .Values.serviceAccount -}}
{{ .name | default (and .create (include "paddock.name" $)) | default "" }}
{{- end -}}
{{- end -}}

{{/* GitLab's Service, and the labels of the pods behind it. */}}
{{- define "paddock.webservice" -}}
{{ printf "%s-webservice-%s" .Values.gitlab.release .Values.gitlab.webservice | trunc 63 | trimSuffix "-" }}
{{- end -}}

{{- define "paddock.webserviceSelector" -}}
app: webservice
release: {{ quote .Values.gitlab.release }}
gitlab.com/webservice-name: {{ quote .Values.gitlab.webservice }}
{{- end -}}

{{/* The chart's own Service for those pods. */}}
{{- define "paddock.gitlabService" -}}
{{ include "paddock.nameWith" (list . "gitlab") }}
{{- end -}}

{{- define "paddock.podsService" -}}
{{ include "paddock.nameWith" (list . "pods") }}
{{- end -}}

{{- define "paddock.pumaUrl" -}}
{{ .Values.gitlab.pumaUrl | default (printf "http://%s:8080" (include "paddock.gitlabService" .)) }}
{{- end -}}

{{/* The name in Workhorse's certificate that GitLab's own Ingress verifies. */}}
{{- define "paddock.workhorseTlsName" -}}
{{ include "paddock.webservice" . }}.{{ .Release.Namespace }}.svc
{{- end -}}

{{- define "paddock.drainTimeoutSeconds" -}}
{{ add .Values.drain.delaySeconds .Values.drain.workSeconds }}
{{- end -}}

{{/* The margin lets Paddock say what it cut before the kubelet kills it. */}}
{{- define "paddock.graceSeconds" -}}
{{ add (include "paddock.drainTimeoutSeconds" .) 2 }}
{{- end -}}
