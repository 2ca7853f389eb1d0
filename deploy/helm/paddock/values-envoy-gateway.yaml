# For GitLab's chart 10, which routes with Envoy Gateway. It bundles no Redis, so set redis.url too.
route:
  kind: httproute
  httproute:
    # Without this policy, an Envoy pod answers its 1,025th open poll with 503.
    envoy:
      enabled: true

monitoring:
  gitlabPrometheus: true
