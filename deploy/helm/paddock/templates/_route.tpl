{{- define "paddock.path" -}}
{{ .Values.gitlab.relativeUrlRoot }}{{ eq .Values.route.traffic "all" | ternary "/" "/api/v4/jobs/request" }}
{{- end -}}

{{/*
A balancer that gives up on a poll can lose the job that GitLab is just handing out, so it waits
as long as the runner does.
*/}}
{{- define "paddock.routeTimeoutSeconds" -}}600{{- end -}}

{{/* Matches the whole token of each runner in the trial, with any prefix that GitLab leaves out. */}}
{{- define "paddock.runnersPattern" -}}
^(.*?glrtr?-)?(t[123]_|GR[0-9A-Fa-f]{7})?({{ join "|" .Values.route.runners }}).*
{{- end -}}

{{- define "paddock.ingressClass" -}}
{{ .Values.route.ingress.className | default (printf "%s-nginx" .Values.gitlab.release) }}
{{- end -}}

{{/* These three are empty for no. */}}
{{- define "paddock.isIngressNginx" -}}
{{- $guess := contains "nginx" (include "paddock.ingressClass" .) | ternary "ingress-nginx" "other" -}}
{{- if eq (.Values.route.ingress.controller | default $guess) "ingress-nginx" }}yes{{ end -}}
{{- end -}}

{{/* A parent chart shares GitLab's global values. Helm and Flux can also read its Ingress; Argo CD cannot. */}}
{{- define "paddock.workhorseHasTls" -}}
{{- if include "paddock.isOn" (.Values.global.workhorse).tls }}yes
{{- else if eq .Values.route.kind "ingress" -}}
{{- $ingress := lookup "networking.k8s.io/v1" "Ingress" .Release.Namespace (include "paddock.webservice" .) -}}
{{- $protocol := dig "metadata" "annotations" "nginx.ingress.kubernetes.io/backend-protocol" "" $ingress -}}
{{- if eq (lower $protocol) "https" }}yes{{ end -}}
{{- end -}}
{{- end -}}

{{- define "paddock.isTrial" -}}
{{- if or .Values.route.runners (lt (int .Values.route.weight) 100) }}yes{{ end -}}
{{- end -}}
