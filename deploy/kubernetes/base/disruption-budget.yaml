# Calls wait while any shard is down, so a drain moves one at a time.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: sherwood
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: sherwood }
