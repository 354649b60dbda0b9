apiVersion: v1
kind: ConfigMap
metadata:
  name: fangate
data:
  gateway.conf: |
    admin: 0.0.0.0:9901
    access_log: stdout
    # After SIGTERM, keep accepting until every node has stopped sending new connections.
    drain_delay: 5s
    drain_timeout: 30s

    listeners:
      - 0.0.0.0:8080

    upstreams:
      shards:
        endpoints:
          # Each ready pod of the headless Service is an endpoint. With `expect`, a missing shard
          # counts as a failed call, so a reply says 2/3 and not 2/2. The final dot skips the
          # pod's DNS search domains.
          - discover: shards.${POD_NAMESPACE}.svc.cluster.local.:9001
            expect: 3
        health_check: {interval: 2s}

    routes:
      - match: /example.Search/Query
        upstream: shards
        fanout: partial
        merge: {top_k: 3, field: hits, by: score, sum: [searched]}
        timeout: 2s
      - match: /example.
        upstream: shards
