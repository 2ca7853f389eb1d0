{{- include "paddock.tidyValues" . }}
{{- if .Values.monitoring.alerts }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "paddock.metadataWith" (list . (dict "labels" .Values.monitoring.labels)) | nindent 2 }}
spec:
  groups:
    - name: paddock
      rules:
        {{- include "paddock.alertRules" . | nindent 8 }}
{{- end }}
