{{- include "paddock.tidyValues" . }}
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
      {{- $labels := merge dict .Values.podLabels (include "paddock.commonLabels" . | fromYaml) }}
      {{- $annotations := merge (dict "checksum/config" (include "paddock.settingsForRestart" . | sha256sum)) .Values.podAnnotations }}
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
      {{- with .Values.podSecurityContext }}
      securityContext:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.extraInitContainers }}
      initContainers:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: paddock
          image: {{ include "paddock.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [serve, --config, /etc/paddock/paddock.toml]
          {{- $env := .Values.extraEnv | default list }}
          {{- /* Running pods follow the file, so a wrong address there would get past the start-up probe. */}}
          {{- if and .Values.gitlab.checkAtStart (not (include "paddock.hasVariable" (list . "PADDOCK_JOBS_UPSTREAM"))) }}
          {{- $env = append $env (dict "name" "PADDOCK_JOBS_UPSTREAM" "value" (include "paddock.pumaUrl" .)) }}
          {{- end }}
          {{- /* The proxy admits these addresses, and the commands that are run in the pod ask them. */}}
          {{- if not (include "paddock.hasVariable" (list . "PADDOCK_ADMIN_PEERS")) }}
          {{- $env = append $env (dict "name" "PADDOCK_ADMIN_PEERS" "value" (printf "%s:9292" (include "paddock.podsService" .))) }}
          {{- end }}
          {{- if and .Values.adminTokenSecret (not (include "paddock.hasVariable" (list . "PADDOCK_ADMIN_TOKEN_FILE"))) }}
          {{- $env = append $env (dict "name" "PADDOCK_ADMIN_TOKEN_FILE" "value" "/etc/paddock/admin-token") }}
          {{- end }}
          env:
            {{- toYaml $env | nindent 12 }}
          ports:
            - name: http
              containerPort: 8282
            - name: admin
              containerPort: 9292
            {{- if .Values.gitlab.workhorseTls.secretName }}
            - name: https
              containerPort: 8443
            {{- end }}
          startupProbe:
            {{- if .Values.gitlab.checkAtStart }}
            {{- /*
            The kubelet never repeats this probe once it has passed, so an outage leaves running pods
            ready. It tries for an hour, or a pod born in one would come back only after a back-off.
            */}}
            exec:
              command: [paddock, check, --connect=jobs-pool, --config, /etc/paddock/paddock.toml]
            periodSeconds: 2
            timeoutSeconds: 60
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
          {{- with .Values.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          volumeMounts:
            {{- /* A whole directory, since a subPath would follow no change. */}}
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
            {{- /* 0440, or 0444 if there is no group through which Paddock could read root's files. */}}
            defaultMode: {{ (.Values.podSecurityContext).fsGroup | empty | ternary 292 288 }}
            sources:
              - configMap:
                  name: {{ include "paddock.name" . | quote }}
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
              {{- with .Values.gitlab.workhorseTls.secretName }}
              - secret:
                  name: {{ quote . }}
                  items:
                    - {key: tls.crt, path: tls.crt}
                    - {key: tls.key, path: tls.key}
              {{- end }}
              {{- with .Values.gitlab.workhorseTls.caSecretName }}
              - secret:
                  name: {{ quote . }}
                  items:
                    - {key: ca.crt, path: workhorse-ca.crt}
              {{- end }}
              {{- with .Values.gitlab.apiTokenSecret }}
              - secret:
                  name: {{ quote . }}
                  items:
                    - {key: token, path: gitlab-api-token}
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
      {{- with include "paddock.pullSecrets" . }}
      imagePullSecrets:
        {{- . | nindent 8 }}
      {{- end }}
      {{- range $key, $value := pick .Values "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- if $value }}
      {{- dict $key $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
