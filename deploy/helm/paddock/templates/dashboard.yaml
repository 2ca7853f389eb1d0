{{- if .Values.monitoring.dashboard }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "paddock.name" . }}-dashboard
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- merge (dict "grafana_dashboard" "1") (include "paddock.labels" . | fromYaml) | toYaml | nindent 4 }}
data:
  paddock.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
