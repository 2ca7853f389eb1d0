{{- include "paddock.tidyValues" . }}
{{- $labels := include "paddock.serviceSelector" . | fromYaml }}
{{- $tls := .Values.gitlab.workhorseTls.secretName }}
apiVersion: v1
kind: Service
metadata:
  {{- include "paddock.metadataWith" (list . (dict "labels" $labels "annotations" .Values.service.annotations)) | nindent 2 }}
spec:
  selector:
    {{- include "paddock.selector" . | nindent 4 }}
  ports:
    - name: http
      port: 8282
      targetPort: http
    - name: admin
      port: 9292
      targetPort: admin
    {{- if $tls }}
    - name: https
      port: 8443
      targetPort: https
    {{- end }}
---
{{- /* GitLab's ready pods, each under its own address. Behind a cluster IP they would look like one. */}}
apiVersion: v1
kind: Service
metadata:
  {{- include "paddock.metadataWith" (list . (dict "name" (include "paddock.gitlabService" .))) | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "paddock.webserviceSelector" . | nindent 4 }}
  ports:
    {{- /* ingress-nginx falls back to the first. */}}
    - name: http{{ if $tls }}s{{ end }}-workhorse
      port: 8181
    - name: http-puma
      port: 8080
---
{{- /* A name with the address of each of Paddock's pods, also of those that start or drain. */}}
apiVersion: v1
kind: Service
metadata:
  {{- include "paddock.metadataWith" (list . (dict "name" (include "paddock.podsService" .))) | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "paddock.selector" . | nindent 4 }}
