apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: sherwood-checkpoints
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: { storage: 50Gi }
