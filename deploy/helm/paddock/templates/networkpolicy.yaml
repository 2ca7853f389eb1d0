{{- include "paddock.tidyValues" . }}
{{- if .Values.networkPolicy.enabled }}
{{- $policy := .Values.networkPolicy }}
{{- /* `paddock status` in one pod asks the others. */}}
{{- $peers := list (dict "podSelector" (dict "matchLabels" (include "paddock.selector" . | fromYaml))) }}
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
      ports: [{port: 8282, protocol: TCP}{{ if .Values.gitlab.workhorseTls.secretName }}, {port: 8443, protocol: TCP}{{ end }}]
    - from: {{ concat ($policy.adminFrom | default list) $peers | toJson }}
      ports: [{port: 9292, protocol: TCP}]
  egress:
    {{- with $policy.egress }}
    {{- range . }}{{ range .ports }}{{ include "paddock.fill" (list . (dict "protocol" "TCP")) }}{{ end }}{{ end }}
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - to:
        - podSelector:
            matchLabels:
              {{- include "paddock.webserviceSelector" $ | nindent 14 }}
      ports: [{port: 8080, protocol: TCP}{{ if eq $.Values.route.traffic "all" }}, {port: 8181, protocol: TCP}{{ end }}]
    - to: {{ toJson $peers }}
      ports: [{port: 9292, protocol: TCP}]
    {{- toYaml . | nindent 4 }}
    {{- else }}
    - {}
    {{- end }}
{{- end }}
