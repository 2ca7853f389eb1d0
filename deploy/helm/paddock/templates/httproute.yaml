{{- if eq .Values.route.kind "httproute" }}
{{- $all := eq .Values.route.traffic "all" }}
{{- $weight := include "paddock.weight" . | int }}
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  {{- include "paddock.metadata" . | nindent 2 }}
  {{- with .Values.route.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  parentRefs:
    {{- $gitlabs := dict "name" (printf "%s-gw" .Values.gitlab.release) "sectionName" "gitlab-web" }}
    {{- .Values.route.httproute.parentRefs | default (list $gitlabs) | toYaml | nindent 4 }}
  hostnames: [{{ quote .Values.route.host }}]
  rules:
    - matches:
        - path:
            type: {{ $all | ternary "PathPrefix" "Exact" }}
            value: {{ include "paddock.path" . | quote }}
      timeouts:
        {{- /* This one covers the whole transfer, so uploads and clones must go without. */}}
        request: {{ $all | ternary "0" (include "paddock.routeTimeoutSeconds" .) }}s
      backendRefs:
        - name: {{ include "paddock.name" . }}
          port: 8282
          {{- if lt $weight 100 }}
          weight: {{ $weight }}
        - name: {{ include "paddock.webservice" . }}
          port: 8181
          weight: {{ sub 100 $weight }}
          {{- end }}
{{- end }}
