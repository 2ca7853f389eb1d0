{{- include "paddock.tidyValues" . }}
{{- if .Values.networkPolicy.enabled }}
{{- $policy := .Values.networkPolicy }}
{{- /* With an admin token, `paddock runners` in one pod asks the others. */}}
{{- $peers := list }}
{{- if .Values.adminTokenSecret }}
{{- $peers = list (dict "podSelector" (dict "matchLabels" (include "paddock.selector" . | fromYaml))) }}
{{- end }}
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
    {{- /* A rule with an empty list of peers would let everyone in. */}}
    {{- with concat ($policy.adminFrom | default list) $peers }}
    - from: {{ toJson . }}
      ports: [{port: 9292, protocol: TCP}]
    {{- end }}
  egress:
    {{- with $policy.egress }}
    {{- range . }}{{ range .ports }}{{ include "paddock.fill" (list . (dict "protocol" "TCP")) }}{{ end }}{{ end }}
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - to:
        - podSelector:
            matchLabels:
              {{- include "paddock.webserviceSelector" $ | nindent 14 }}
      ports: [{port: 8080, protocol: TCP}{{ if eq $.Values.route.traffic "all" }}, {port: 8181, protocol: TCP}{{ end }}]
    {{- with $peers }}
    - to: {{ toJson . }}
      ports: [{port: 9292, protocol: TCP}]
    {{- end }}
    {{- toYaml . | nindent 4 }}
    {{- else }}
    - {}
    {{- end }}
{{- end }}
