# Clients connect to this Service. It omits the admin port, which has no authentication.
apiVersion: v1
kind: Service
metadata:
  name: fangate
spec:
  selector: {app.kubernetes.io/name: fangate}
  ports:
    - {name: grpc, port: 8080, targetPort: grpc}
---
# This Service is headless, so DNS lists each ready shard. Give your shards the selector's label.
apiVersion: v1
kind: Service
metadata:
  name: shards
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: shard}
  ports:
    - {name: grpc, port: 9001}
