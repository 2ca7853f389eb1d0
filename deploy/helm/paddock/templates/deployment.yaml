apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "paddock.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ int .Values.replicas }}
  {{- end }}
  minReadySeconds: {{ int .Values.minReadySeconds }}
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 25%
  selector:
    matchLabels:
      {{- include "paddock.selector" . | nindent 6 }}
  template:
    metadata:
      {{- $labels := merge dict (.Values.podLabels | default dict) (include "paddock.commonLabels" . | fromYaml) }}
      {{- $annotations := merge (dict "checksum/config" (include "paddock.toml" . | sha256sum)) .Values.podAnnotations }}
      {{- if .Values.monitoring.gitlabPrometheus }}
      {{- /* That Prometheus copies a pod's labels onto its series, so this one names the job. */}}
      {{- $labels = merge $labels (dict "job" "paddock") }}
      {{- $annotations = merge $annotations (dict
        "gitlab.com/prometheus_scrape" "true"
        "gitlab.com/prometheus_port" "9292"
        "gitlab.com/prometheus_path" "/metrics") }}
      {{- end }}
      labels:
        {{- toYaml $labels | nindent 8 }}
      annotations:
        {{- toYaml $annotations | nindent 8 }}
    spec:
      {{- /* No preStop sleep: it would keep polls parked. Paddock's drain delay does its job. */}}
      terminationGracePeriodSeconds: {{ include "paddock.graceSeconds" . }}
      {{- with include "paddock.serviceAccount" . }}
      serviceAccountName: {{ quote . }}
      {{- end }}
      automountServiceAccountToken: false
      {{- /* Service links would add variables that start with PADDOCK_, as its settings do. */}}
      enableServiceLinks: false
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- with .Values.extraInitContainers }}
      initContainers:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: paddock
          image: {{ include "paddock.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [serve, --config, /etc/paddock/paddock.toml]
          {{- with .Values.extraEnv }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - name: http
              containerPort: 8282
            - name: admin
              containerPort: 9292
          startupProbe:
            {{- if dig "checkAtStart" true .Values.gitlab }}
            {{- /*
            The kubelet never repeats this probe once it has passed, so an outage leaves running pods
            ready. It tries for an hour, or a pod born in one would come back only after a back-off.
            */}}
            exec:
              command: [paddock, check, --connect, --config, /etc/paddock/jobs-pool.toml]
            periodSeconds: 2
            timeoutSeconds: 15
            failureThreshold: 1800
            {{- else }}
            httpGet: {path: /livez, port: admin}
            periodSeconds: 1
            failureThreshold: 30
            {{- end }}
          {{- /*
          Some balancers send to a terminating pod for as long as it is ready, so its 503 must count
          well within the drain delay. A pod that is only slow still gets 10 s.
          */}}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 2
          livenessProbe:
            httpGet: {path: /livez, port: admin}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            {{- /* A whole directory, since a subPath would not follow a rotated password. */}}
            - name: config
              mountPath: /etc/paddock
              readOnly: true
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
        {{- with .Values.extraContainers }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      volumes:
        - name: config
          projected:
            defaultMode: 288 # 0440
            sources:
              - configMap:
                  name: {{ include "paddock.name" . }}
              {{- with .Values.redis.password }}
              {{- if .enabled }}
              - secret:
                  name: {{ .secret | default (printf "%s-redis-secret" $.Values.gitlab.release) | quote }}
                  items:
                    - {key: {{ quote .key }}, path: redis-password}
              {{- end }}
              {{- end }}
              {{- with .Values.redis.sentinel.password }}
              {{- if .enabled }}
              - secret:
                  name: {{ .secret | default (printf "%s-redis-sentinel-secret" $.Values.gitlab.release) | quote }}
                  items:
                    - {key: {{ quote .key }}, path: sentinel-password}
              {{- end }}
              {{- end }}
              {{- with .Values.adminTokenSecret }}
              - secret:
                  name: {{ quote . }}
                  items:
                    - {key: token, path: admin-token}
              {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- $required := .Values.requireSpreadOver | default list }}
      {{- with concat (.Values.spreadOver | default list) $required | uniq }}
      topologySpreadConstraints:
        {{- range . }}
        - topologyKey: {{ quote . }}
          maxSkew: 1
          whenUnsatisfiable: {{ has . $required | ternary "DoNotSchedule" "ScheduleAnyway" }}
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "paddock.selector" $ | nindent 14 }}
        {{- end }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- range $key, $value := pick .Values "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- if $value }}
      {{- dict $key $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
