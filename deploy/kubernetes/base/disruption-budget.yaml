# Pods are evicted one at a time. In a fixed cluster, calls wait while any shard
# is down. In an elastic one, a new pod is ready once every slot has its copies.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: sherwood
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: sherwood }
