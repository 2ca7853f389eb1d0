{{- include "paddock.tidyValues" . }}
{{- if .Values.monitoring.serviceMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "paddock.metadataWith" (list . (dict "labels" .Values.monitoring.labels)) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "paddock.serviceSelector" . | nindent 6 }}
  {{- with .Values.sharedLabels }}
  podTargetLabels: {{ keys . | sortAlpha | toJson }}
  {{- end }}
  endpoints:
    - port: admin
      interval: {{ .Values.monitoring.scrapeInterval }}
{{- end }}
