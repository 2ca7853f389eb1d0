# Stand-ins for the definitions that the Gateway API, Envoy Gateway and the Prometheus Operator
# install. They take any spec, but fill in the defaults that the real ones have for the chart's fields.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: httproutes.gateway.networking.k8s.io
  annotations: {api-approved.kubernetes.io: "unapproved, a stand-in"}
spec:
  group: gateway.networking.k8s.io
  names: {kind: HTTPRoute, plural: httproutes}
  scope: Namespaced
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              <<: &open {type: object, x-kubernetes-preserve-unknown-fields: true}
              properties:
                parentRefs:
                  type: array
                  items:
                    <<: *open
                    properties:
                      group: {type: string, default: gateway.networking.k8s.io}
                      kind: {type: string, default: Gateway}
                rules:
                  type: array
                  items:
                    <<: *open
                    properties:
                      matches:
                        type: array
                        items:
                          <<: *open
                          properties:
                            path:
                              <<: *open
                              default: {type: PathPrefix, value: /}
                              properties: {type: {type: string, default: PathPrefix}}
                            headers:
                              type: array
                              items: {<<: *open, properties: {type: {type: string, default: Exact}}}
                      backendRefs:
                        type: array
                        items:
                          <<: *open
                          properties:
                            group: {type: string, default: ""}
                            kind: {type: string, default: Service}
                            weight: {type: integer, default: 1}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: backendtrafficpolicies.gateway.envoyproxy.io}
spec:
  group: gateway.envoyproxy.io
  names: {kind: BackendTrafficPolicy, plural: backendtrafficpolicies}
  scope: Namespaced
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              <<: &open {type: object, x-kubernetes-preserve-unknown-fields: true}
              properties:
                circuitBreaker: {<<: *open, properties: {maxParallelRetries: {type: integer, default: 1024}}}
                loadBalancer:
                  <<: *open
                  properties:
                    consistentHash: {<<: *open, properties: {tableSize: {type: integer, default: 65537}}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: servicemonitors.monitoring.coreos.com}
spec:
  group: monitoring.coreos.com
  names: {kind: ServiceMonitor, plural: servicemonitors}
  scope: Namespaced
  versions:
    - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: prometheusrules.monitoring.coreos.com}
spec:
  group: monitoring.coreos.com
  names: {kind: PrometheusRule, plural: prometheusrules}
  scope: Namespaced
  versions:
    - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
