{{- include "paddock.tidyValues" . }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "paddock.metadata" . | nindent 2 }}
spec:
  maxUnavailable: {{ toJson .Values.disruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "paddock.selector" . | nindent 6 }}
