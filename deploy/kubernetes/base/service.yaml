# Gives each shard a name: sherwood-0.sherwood.NAMESPACE.svc, and so on.
apiVersion: v1
kind: Service
metadata:
  name: sherwood
spec:
  clusterIP: None
  # A shard has no stand-in. Clients find it as soon as it listens, and
  # Prometheus watches it recover.
  publishNotReadyAddresses: true
  ports:
    - { name: grpc, port: 7440 }
    - { name: metrics, port: 9440 }
