{{- if (.Values.networkPolicy).enabled }}
{{- $policy := .Values.networkPolicy }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "paddock.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "paddock.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - from: {{ toJson $policy.from }}
      ports: [{port: 8282}]
    {{- /* A rule with an empty list of peers would let everyone in. */}}
    {{- with $policy.adminFrom }}
    - from: {{ toJson . }}
      ports: [{port: 9292}]
    {{- end }}
  egress:
    {{- with $policy.egress }}
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - to:
        - podSelector:
            matchLabels:
              {{- include "paddock.webserviceSelector" $ | nindent 14 }}
      ports: [{port: 8080}{{ if eq $.Values.route.traffic "all" }}, {port: 8181}{{ end }}]
    {{- toYaml . | nindent 4 }}
    {{- else }}
    - {}
    {{- end }}
{{- end }}
