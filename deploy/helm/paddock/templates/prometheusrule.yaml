{{- include "paddock.tidyValues" . }}
{{- if .Values.monitoring.alerts }}
{{- /* Narrowed to this release, or two releases would each raise the other's alerts. */}}
{{- $release := printf "job=%q, namespace=%q" (include "paddock.name" .) .Release.Namespace }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "paddock.metadataWith" (list . (dict "labels" .Values.monitoring.labels)) | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | replace `job="paddock"` $release | fromYaml | toYaml | nindent 2 }}
{{- end }}
