# Stands in for a webservice pod of GitLab's chart, by the labels that its Service selects.
apiVersion: v1
kind: Pod
metadata:
  name: gitlab-webservice-default
  labels:
    app: webservice
    release: gitlab
    gitlab.com/webservice-name: default
    stage: main
spec:
  securityContext:
    runAsNonRoot: true
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: webservice
      image: webservice
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
