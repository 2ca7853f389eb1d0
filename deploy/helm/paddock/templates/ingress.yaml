{{- define "paddock.nginxAnnotations" -}}
nginx.ingress.kubernetes.io/proxy-read-timeout: {{ include "paddock.routeTimeoutSeconds" . | quote }}
{{- /* Through the cluster IP, kept-alive connections would outlive a pod's removal. */}}
nginx.ingress.kubernetes.io/service-upstream: "false"
{{- if .Values.route.ingress.hashByRunnerToken }}
nginx.ingress.kubernetes.io/upstream-hash-by: $http_runner_token
{{- end }}
{{- if eq .Values.route.traffic "all" }}
nginx.ingress.kubernetes.io/proxy-send-timeout: {{ include "paddock.routeTimeoutSeconds" . | quote }}
nginx.ingress.kubernetes.io/proxy-body-size: "0"
nginx.ingress.kubernetes.io/proxy-request-buffering: "off"
{{- end }}
{{- end -}}

{{- if eq .Values.route.kind "ingress" }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "paddock.metadata" . | nindent 2 }}
  annotations:
    {{- mergeOverwrite (include "paddock.nginxAnnotations" . | fromYaml) .Values.route.annotations | toYaml | nindent 4 }}
spec:
  ingressClassName: {{ .Values.route.ingress.className | default (printf "%s-nginx" .Values.gitlab.release) | quote }}
  {{- with .Values.route.ingress.tlsSecret }}
  tls:
    - hosts: [{{ quote $.Values.route.host }}]
      secretName: {{ quote . }}
  {{- end }}
  rules:
    - host: {{ quote .Values.route.host }}
      http:
        paths:
          - path: {{ include "paddock.path" . | quote }}
            pathType: {{ eq .Values.route.traffic "all" | ternary "Prefix" "Exact" }}
            backend:
              service:
                name: {{ include "paddock.name" . }}
                port:
                  name: http
{{- end }}
