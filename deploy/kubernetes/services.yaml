# For clients. The admin port is left out, since it has no authentication.
apiVersion: v1
kind: Service
metadata:
  name: fangate
spec:
  selector: {app.kubernetes.io/name: fangate}
  ports:
    - {name: grpc, port: 8080, targetPort: grpc}
---
# Headless, so that its name has one address for each ready shard. Give your shards this label.
apiVersion: v1
kind: Service
metadata:
  name: shards
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: shard}
  ports:
    - {name: grpc, port: 9001}
