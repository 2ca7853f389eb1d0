{{- if (.Values.serviceAccount).create }}
{{- $own := dict "name" (include "paddock.serviceAccount" .) "annotations" (.Values.serviceAccount.annotations | default dict) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- merge $own (include "paddock.metadata" . | fromYaml) | toYaml | nindent 2 }}
automountServiceAccountToken: false
{{- end }}
