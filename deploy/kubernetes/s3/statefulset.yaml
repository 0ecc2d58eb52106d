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
            - { name: SHERWOOD_CHECKPOINT_DIR, value: "s3://BUCKET/PREFIX" }
            # Files, since a change to the secret reaches those with no restart.
            - { name: AWS_CONFIG_FILE, value: /aws/config }
            - { name: AWS_SHARED_CREDENTIALS_FILE, value: /aws/credentials }
          volumeMounts:
            - { name: aws, mountPath: /aws, readOnly: true }
      volumes:
        - name: aws
          secret: { secretName: sherwood-s3, defaultMode: 288 } # 0440
