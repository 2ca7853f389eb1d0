{{- include "paddock.tidyValues" . }}
{{- if eq .Values.route.kind "httproute" }}
{{- $route := .Values.route }}
{{- $all := eq $route.traffic "all" }}
{{- $path := dict "type" ($all | ternary "PathPrefix" "Exact") "value" (include "paddock.path" .) }}
{{- $gateway := printf "%s-gw" .Values.gitlab.release }}
{{- $gitlabs := list (dict "name" $gateway "sectionName" "gitlab-web") }}
{{- if or .Values.gitlab.internalGateway (include "paddock.isOn" (.Values.global.gatewayApi).internalGateway) }}
{{- $gitlabs = append $gitlabs (dict "name" (print $gateway "-internal") "sectionName" "gitlab-web") }}
{{- end }}
{{- /* Whatever the API server would add inside a list is stated, or Argo CD reports it as drift. */}}
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  {{- include "paddock.metadataWith" (list . (dict "annotations" $route.annotations)) | nindent 2 }}
spec:
  parentRefs:
    {{- range $route.httproute.parentRefs | default $gitlabs }}
    {{- include "paddock.fill" (list . (dict "group" "gateway.networking.k8s.io" "kind" "Gateway")) }}
    - {{ toJson . }}
    {{- end }}
  hostnames: [{{ quote $route.host }}]
  rules:
    - matches:
        {{- if $route.runners }}
        {{- /* GitLab's own route keeps the polls that match neither. */}}
        {{- range list "Runner-Token" "Private-Token" }}
        - path: {{ toJson $path }}
          headers:
            - type: RegularExpression
              name: {{ . }}
              value: {{ include "paddock.runnersPattern" $ | quote }}
        {{- end }}
        {{- else }}
        - path: {{ toJson $path }}
        {{- end }}
      timeouts:
        {{- /* This one covers the whole transfer, so uploads and clones must go without. */}}
        request: {{ $all | ternary "0" (include "paddock.routeTimeoutSeconds" .) }}s
      backendRefs:
        - group: ""
          kind: Service
          name: {{ include "paddock.name" . | quote }}
          port: 8282
          weight: {{ int $route.weight }}
        {{- with sub 100 $route.weight }}
        {{- /* GitLab's own Service, since its BackendTLSPolicy names that one. */}}
        - group: ""
          kind: Service
          name: {{ include "paddock.webservice" $ | quote }}
          port: 8181
          weight: {{ . }}
        {{- end }}
{{- end }}
