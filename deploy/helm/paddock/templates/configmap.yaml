{{- include "paddock.tidyValues" . }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "paddock.metadata" . | nindent 2 }}
data:
  paddock.toml: |
    {{- include "paddock.toml" . | nindent 4 }}
