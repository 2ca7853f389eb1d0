{{/*
`helm upgrade --reuse-values` keeps the defaults of the chart that was first installed, so any value
that chart 0.1.0 lacked may be absent. Templates read those with a default of their own.
*/}}

{{- define "paddock.name" -}}
{{- if contains "paddock" .Release.Name -}}
{{ .Release.Name }}
{{- else -}}
{{ .Release.Name }}-paddock
{{- end -}}
{{- end -}}

{{/* No value reaches a selector, so none can make it match another release's pods. */}}
{{- define "paddock.selector" -}}
app.kubernetes.io/name: paddock
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "paddock.commonLabels" -}}
{{ include "paddock.selector" . }}
{{- with .Values.sharedLabels }}
{{ toYaml . }}
{{- end }}
{{- end -}}

{{- define "paddock.labels" -}}
{{- $chart := dict
  "app.kubernetes.io/managed-by" .Release.Service
  "app.kubernetes.io/version" .Chart.AppVersion
  "helm.sh/chart" (printf "%s-%s" .Chart.Name .Chart.Version) -}}
{{ merge $chart (include "paddock.commonLabels" . | fromYaml) | toYaml }}
{{- end -}}

{{- define "paddock.metadata" -}}
name: {{ include "paddock.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "paddock.labels" . | nindent 2 }}
{{- end -}}

{{- define "paddock.monitoringMetadata" -}}
{{- $metadata := include "paddock.metadata" . | fromYaml -}}
{{ mergeOverwrite $metadata (dict "labels" .Values.monitoring.labels) | toYaml }}
{{- end -}}

{{- define "paddock.image" -}}
{{- $repository := .Values.image.repository -}}
{{- with (.Values.global).imageRegistry -}}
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

{{- define "paddock.serviceAccount" -}}
{{- with .Values.serviceAccount -}}
{{ .name | default (and .create (include "paddock.name" $)) | default "" }}
{{- end -}}
{{- end -}}

{{/* GitLab's Service, and the labels of the pods behind it. */}}
{{- define "paddock.webservice" -}}
{{ .Values.gitlab.release }}-webservice-{{ .Values.gitlab.webservice | default "default" }}
{{- end -}}

{{- define "paddock.webserviceSelector" -}}
app: webservice
release: {{ quote .Values.gitlab.release }}
gitlab.com/webservice-name: {{ .Values.gitlab.webservice | default "default" | quote }}
{{- end -}}

{{- define "paddock.weight" -}}
{{ dig "weight" 100 .Values.route | int }}
{{- end -}}

{{- define "paddock.path" -}}
{{ .Values.gitlab.relativeUrlRoot }}{{ eq .Values.route.traffic "all" | ternary "/" "/api/v4/jobs/request" }}
{{- end -}}

{{/*
A balancer that gives up on a poll can lose the job that GitLab is just handing out, so it waits
as long as the runner does.
*/}}
{{- define "paddock.routeTimeoutSeconds" -}}600{{- end -}}

{{- define "paddock.drainTimeoutSeconds" -}}
{{ add .Values.drain.delaySeconds .Values.drain.workSeconds }}
{{- end -}}

{{/* The margin lets Paddock say what it cut before the kubelet kills it. */}}
{{- define "paddock.graceSeconds" -}}
{{ add (include "paddock.drainTimeoutSeconds" .) 2 }}
{{- end -}}
