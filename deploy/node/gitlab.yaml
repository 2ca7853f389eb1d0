# What Paddock's chart expects of GitLab's. A plain Paddock stands in for Workhorse. It holds a poll
# for only 10 s, so that a move of the route is soon complete. Puma's port is a TCP relay to the
# simulated Rails.
apiVersion: v1
kind: Pod
metadata:
  name: workhorse
  labels: {app: webservice, release: gitlab, gitlab.com/webservice-name: default}
spec:
  enableServiceLinks: false
  securityContext:
    runAsNonRoot: true
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: workhorse
      image: paddock:node
      args:
        - serve
        - --listen=0.0.0.0:8181
        - --admin-listen=0.0.0.0:9292
        - --upstream=http://10.88.0.1:8080
        - --redis=redis://:$(PASSWORD)@10.88.0.1:6379
        - --poll-duration=10s
        - --on-wake=release
      env:
        - name: PASSWORD
          valueFrom: {secretKeyRef: {name: gitlab-redis-secret, key: secret}}
      securityContext: &restricted
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
    - name: puma
      image: relay:node
      securityContext: *restricted
---
apiVersion: v1
kind: Service
metadata:
  name: gitlab-webservice-default
spec:
  selector: {app: webservice, release: gitlab, gitlab.com/webservice-name: default}
  ports: [{name: http-workhorse, port: 8181}]
---
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata:
  name: gitlab-nginx
spec:
  controller: k8s.io/ingress-nginx
---
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata:
  name: traefik
spec:
  controller: traefik.io/ingress-controller
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: gitlab-webservice-default
  annotations:
    nginx.ingress.kubernetes.io/proxy-body-size: 512m
    nginx.ingress.kubernetes.io/proxy-read-timeout: "600"
spec:
  ingressClassName: gitlab-nginx
  rules:
    - host: localhost
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: gitlab-webservice-default, port: {number: 8181}}
