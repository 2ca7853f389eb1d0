apiVersion: v1
kind: Service
metadata:
  {{- include "paddock.metadata" . | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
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
{{- if .Values.adminTokenSecret }}
---
{{- /* A name with every pod's address. It has no port, so that the ServiceMonitor passes it over. */}}
apiVersion: v1
kind: Service
metadata:
  {{- set (include "paddock.metadata" . | fromYaml) "name" (print (include "paddock.name" .) "-pods") | toYaml | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "paddock.selector" . | nindent 4 }}
{{- end }}
