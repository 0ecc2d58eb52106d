apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: sherwood
spec:
  template:
    spec:
      containers:
        - name: server
          env:
            - { name: SHERWOOD_CHECKPOINT_DIR, value: /checkpoints }
          volumeMounts:
            - { name: checkpoints, mountPath: /checkpoints }
      volumes:
        - name: checkpoints
          persistentVolumeClaim: { claimName: sherwood-checkpoints }
