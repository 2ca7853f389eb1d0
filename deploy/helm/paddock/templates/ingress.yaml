{{- define "paddock.nginxAnnotations" -}}
nginx.ingress.kubernetes.io/proxy-read-timeout: {{ include "paddock.routeTimeoutSeconds" . | quote }}
{{- /* Through the cluster IP, kept-alive connections would outlive a pod's removal. */}}
nginx.ingress.kubernetes.io/service-upstream: "false"
{{- if eq .Values.route.traffic "all" }}
nginx.ingress.kubernetes.io/proxy-send-timeout: {{ include "paddock.routeTimeoutSeconds" . | quote }}
nginx.ingress.kubernetes.io/proxy-body-size: "0"
nginx.ingress.kubernetes.io/proxy-request-buffering: "off"
{{- end }}
{{- end -}}

{{/* Takes the chart's context as root, a name for both the Ingress and its Service, and annotations. */}}
{{- define "paddock.ingress" -}}
{{- $name := .name }}
{{- $own := .annotations }}
{{- with .root }}
{{- $annotations := mergeOverwrite (include "paddock.nginxAnnotations" . | fromYaml) $own .Values.route.annotations }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- merge (dict "name" $name "annotations" $annotations) (include "paddock.metadata" . | fromYaml) | toYaml | nindent 2 }}
spec:
  ingressClassName: {{ .Values.route.ingress.className | default (printf "%s-nginx" .Values.gitlab.release) | quote }}
  {{- if .Values.route.ingress.tlsSecret }}
  tls:
    - hosts: [{{ quote .Values.route.host }}]
      secretName: {{ quote .Values.route.ingress.tlsSecret }}
  {{- end }}
  rules:
    - host: {{ quote .Values.route.host }}
      http:
        paths:
          - path: {{ include "paddock.path" . | quote }}
            pathType: {{ eq .Values.route.traffic "all" | ternary "Prefix" "Exact" }}
            backend:
              service:
                name: {{ $name }}
                port:
                  name: http
{{- end }}
{{- end -}}

{{- if eq .Values.route.kind "ingress" }}
{{- $name := include "paddock.name" . }}
{{- $weight := include "paddock.weight" . }}
{{- $annotations := dict }}
{{- if .Values.route.ingress.hashByRunnerToken }}
{{- $_ := set $annotations "nginx.ingress.kubernetes.io/upstream-hash-by" "$http_runner_token" }}
{{- end }}
{{- if ne $weight "100" }}
{{- $_ := set $annotations "nginx.ingress.kubernetes.io/canary" "true" }}
{{- $_ := set $annotations "nginx.ingress.kubernetes.io/canary-weight" $weight }}
{{- /*
A canary needs a main Ingress on the same path. ingress-nginx ties the canary to that one's Service,
not to its path, so with GitLab's own Service a share of every request would come to Paddock.
*/}}
apiVersion: v1
kind: Service
metadata:
  {{- set (include "paddock.metadata" . | fromYaml) "name" (print $name "-rest") | toYaml | nindent 2 }}
spec:
  selector:
    {{- include "paddock.webserviceSelector" . | nindent 4 }}
  ports:
    - name: http
      port: 8181
---
{{- /* Without "false", the admission webhook refuses the moment in which neither is a canary. */}}
{{- $main := dict "nginx.ingress.kubernetes.io/canary" "false" }}
{{- include "paddock.ingress" (dict "root" . "name" (print $name "-rest") "annotations" $main) }}
---
{{- end }}
{{- include "paddock.ingress" (dict "root" . "name" $name "annotations" $annotations) }}
{{- end }}
