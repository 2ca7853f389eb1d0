{{- include "paddock.tidyValues" . }}
{{- if .Values.autoscaling.enabled }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "paddock.metadata" . | nindent 2 }}
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: {{ include "paddock.name" . | quote }}
  minReplicas: {{ int .Values.replicas }}
  maxReplicas: {{ int .Values.autoscaling.maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target:
          type: Utilization
          averageUtilization: {{ int .Values.autoscaling.cpuUtilization }}
    {{- with int .Values.autoscaling.parkedPolls }}
    - type: Pods
      pods:
        metric:
          name: gitlab_workhorse_builds_register_handler_open
          selector:
            matchLabels:
              state: watching
        target:
          type: AverageValue
          averageValue: {{ quote . }}
    {{- end }}
  behavior:
    {{- /* A leaving pod hands all its runners to the others within seconds. */}}
    scaleDown:
      policies:
        - {type: Pods, value: 1, periodSeconds: 60}
{{- end }}
