{{- include "paddock.tidyValues" . }}
{{- if .Values.serviceAccount.create }}
{{- $own := dict "name" (include "paddock.serviceAccount" .) "annotations" .Values.serviceAccount.annotations }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "paddock.metadataWith" (list . $own) | nindent 2 }}
automountServiceAccountToken: false
{{- end }}
