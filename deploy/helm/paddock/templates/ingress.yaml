{{- /* Takes the chart's context as root, a name, a Service and its port, and annotations for ingress-nginx. */ -}}
{{- define "paddock.ingress" -}}
{{- $nginx := deepCopy .nginx }}
{{- with .root }}
{{- $timeout := include "paddock.routeTimeoutSeconds" . }}
{{- /* Through the cluster IP, kept-alive connections would outlive a pod's removal. */}}
{{- $nginx = merge $nginx (dict "proxy-read-timeout" $timeout "service-upstream" "false") }}
{{- if eq .Values.route.traffic "all" }}
{{- $nginx = merge $nginx (dict "proxy-send-timeout" $timeout "proxy-body-size" "0" "proxy-request-buffering" "off") }}
{{- end }}
{{- $annotations := dict }}
{{- range $key, $value := $nginx }}
{{- $_ := set $annotations (print "nginx.ingress.kubernetes.io/" $key) $value }}
{{- end }}
{{- $annotations = mergeOverwrite $annotations .Values.route.annotations }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "paddock.metadataWith" (list . (dict "name" $.name "annotations" $annotations)) | nindent 2 }}
spec:
  ingressClassName: {{ include "paddock.ingressClass" . | quote }}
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
                name: {{ quote $.service }}
                port:
                  name: {{ $.port }}
{{- end }}
{{- end -}}

{{- include "paddock.tidyValues" . }}
{{- if eq .Values.route.kind "ingress" }}
{{- $route := .Values.route }}
{{- $name := include "paddock.name" . }}
{{- $gitlab := include "paddock.gitlabService" . }}
{{- $nginx := dict }}
{{- $port := "http" }}

{{- /* One path has one protocol, for its canary and its fallback too. So Paddock speaks Workhorse's. */}}
{{- $tls := .Values.gitlab.workhorseTls }}
{{- if and $tls.secretName (include "paddock.isIngressNginx" .) }}
{{- $port = "https" }}
{{- $nginx = dict "backend-protocol" "HTTPS" }}
{{- with $tls.caSecretName }}
{{- $nginx = merge $nginx (dict
  "proxy-ssl-verify" "on"
  "proxy-ssl-name" (include "paddock.workhorseTlsName" $)
  "proxy-ssl-secret" (printf "%s/%s" $.Release.Namespace .)) }}
{{- end }}
{{- end }}

{{- if include "paddock.isTrial" . }}
{{- /*
A canary needs a main Ingress on the same path. ingress-nginx ties the canary to that one's Service,
not to its path, so with GitLab's own Service a share of every request would come to Paddock.
Without "false", the admission webhook refuses the moment in which neither is a canary.
*/}}
{{- include "paddock.ingress" (dict
  "root" .
  "name" (include "paddock.nameWith" (list . "rest"))
  "service" $gitlab
  "port" (print $port "-workhorse")
  "nginx" (merge (dict "canary" "false") $nginx)) }}
---
{{- if $route.runners }}
{{- $nginx = merge $nginx (dict
  "canary" "true"
  "canary-by-header" "Runner-Token"
  "canary-by-header-pattern" (include "paddock.runnersPattern" .)) }}
{{- else }}
{{- $nginx = merge $nginx (dict "canary" "true" "canary-weight" (int $route.weight | toString)) }}
{{- end }}
{{- else }}
{{- /* Used while no pod is ready. A canary needs none, since its main Ingress then takes all. */}}
{{- $_ := set $nginx "default-backend" $gitlab }}
{{- end }}

{{- /* Uploads and clones carry no runner's token, and would all land on one pod. */}}
{{- if and $route.ingress.hashByRunnerToken (eq $route.traffic "polls") }}
{{- $_ := set $nginx "upstream-hash-by" "$http_runner_token$http_private_token" }}
{{- end }}
{{- include "paddock.ingress" (dict "root" . "name" $name "service" $name "port" $port "nginx" $nginx) }}
{{- end }}
