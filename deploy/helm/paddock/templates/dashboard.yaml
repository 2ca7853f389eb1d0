{{- include "paddock.tidyValues" . }}
{{- if .Values.monitoring.dashboard }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- $own := dict "name" (include "paddock.nameWith" (list . "dashboard")) "labels" (dict "grafana_dashboard" "1") }}
  {{- include "paddock.metadataWith" (list . $own) | nindent 2 }}
data:
  paddock.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
