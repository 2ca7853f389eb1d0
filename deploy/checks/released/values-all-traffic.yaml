# Paddock as the backend for all runner traffic: polls go to Puma and the rest to Workhorse.
# Clones have no fixed path, so this takes a host of its own. Give it to the runners as both
# `url` and `clone_url`.
route:
  traffic: all
  host: runners.example.com
  ingress:
    tlsSecret: runners-tls

drain:
  # Long enough for an artifact upload or a clone. Only a pod that has one in flight waits.
  workSeconds: 3600
