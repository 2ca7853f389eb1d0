# For the file provider of Traefik 3. Sends runners' polls to Paddock, or to Workhorse while no
# Paddock is ready. GitLab's own router keeps the rest. Set the host and the two addresses.
# Never mirror this route: the copy of a poll takes jobs.
http:
  routers:
    paddock:
      # Under a relative URL root, put the root before the path. For a trial, append this, with
      # the short tokens of the runners that move. They must be at 17.11 or later.
      #   && HeaderRegexp(`Runner-Token`, `^(.*?glrtr?-)?(t[123]_|GR[0-9A-Fa-f]{7})?(AbCd1234|EfGh5678)`)
      rule: >-
        Host(`gitlab.example.com`) && Path(`/api/v4/jobs/request`)
      # Above that of GitLab's router, which by default is the length of its rule.
      priority: 10000
      # Leave this out if runners reach Traefik in plain HTTP.
      tls: {}
      middlewares: [paddock-retry]
      service: paddock-or-workhorse

  middlewares:
    # Repeats only a poll that was never sent, for long enough that the health check can fail.
    # Never add statuses here or to the failover: GitLab may already have assigned a job.
    paddock-retry:
      retry: {attempts: 20, initialInterval: 200ms}

  services:
    paddock-or-workhorse:
      failover: {service: paddock, fallback: paddock-workhorse}

    paddock:
      loadBalancer:
        # Add a line for each further Paddock. Traefik cannot hash a header, so they take turns.
        servers:
          - url: http://127.0.0.1:8282
        healthCheck: {path: /readyz, port: 9292, interval: 1s, timeout: 3s}
        serversTransport: paddock

    paddock-workhorse:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:8181

  serversTransports:
    paddock:
      # A poll sent on a reused connection that Paddock is just closing could not be retried.
      maxIdleConnsPerHost: -1
      forwardingTimeouts: {dialTimeout: 3s}
