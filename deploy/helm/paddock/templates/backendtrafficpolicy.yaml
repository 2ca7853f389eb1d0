{{- include "paddock.tidyValues" . }}
{{- $envoy := .Values.route.httproute.envoy }}
{{- if and $envoy.enabled (eq .Values.route.kind "httproute") }}
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: BackendTrafficPolicy
metadata:
  {{- include "paddock.metadata" . | nindent 2 }}
spec:
  targetRefs:
    - group: gateway.networking.k8s.io
      kind: HTTPRoute
      name: {{ include "paddock.name" . | quote }}
  {{- /* Each is 1,024 by default, and a parked poll holds a request and a connection. */}}
  circuitBreaker:
    {{- range list "maxConnections" "maxParallelRequests" "maxPendingRequests" }}
    {{ . }}: {{ int $envoy.maxConnections }}
    {{- end }}
    {{- /* This and tableSize are what the API server would add, and Argo CD might report as drift. */}}
    maxParallelRetries: 1024
  timeout:
    http:
      {{- /* Envoy's hour outlasts Paddock's timeouts.idle, and the side that sends must close first. */}}
      connectionIdleTimeout: 60s
  {{- /* Envoy Gateway hashes over the pods of all backends alike, which would undo their weights. */}}
  {{- if and $envoy.hashByRunnerToken (eq (int .Values.route.weight) 100) }}
  loadBalancer:
    type: ConsistentHash
    consistentHash:
      type: Headers
      tableSize: 65537
      {{- /* Runners from 16.10 to 17.10 send the second. */}}
      headers: [{name: Runner-Token}, {name: Private-Token}]
  {{- end }}
{{- end }}
