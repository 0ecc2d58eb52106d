apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: sherwood
spec:
  replicas: 2
  volumeClaimTemplates: null
  template:
    spec:
      terminationGracePeriodSeconds: 30
      containers:
        - name: server
          # The pods are all followers of one shard.
          args: [--shard, "0"]
          env:
            - { name: SHERWOOD_SHARDS, value: "1" }
            # Every pod of a fixed cluster, or any of an elastic one.
            - name: SHERWOOD_FOLLOW
              value: "\
                sherwood-0.sherwood.sherwood.svc.cluster.local:7440,\
                sherwood-1.sherwood.sherwood.svc.cluster.local:7440,\
                sherwood-2.sherwood.sherwood.svc.cluster.local:7440,\
                sherwood-3.sherwood.sherwood.svc.cluster.local:7440"
            - { name: SHERWOOD_FOLLOW_CA, value: /credentials/reader/ca.pem }
            - { name: SHERWOOD_FOLLOW_TOKEN_FILE, value: /credentials/reader/token }
            - { name: POD_INDEX, $patch: delete }
            - { name: SHERWOOD_DATA_DIR, $patch: delete }
            - { name: SHERWOOD_WRITE_TOKENS, $patch: delete }
            - { name: SHERWOOD_TLS_CERT, value: /credentials/follower/cert.pem }
            - { name: SHERWOOD_TLS_KEY, value: /credentials/follower/key.pem }
            - { name: SHERWOOD_READ_TOKENS, value: /credentials/follower/read-tokens }
          volumeMounts:
            - $patch: replace
            - { name: credentials, mountPath: /credentials/follower, readOnly: true }
            - { name: reader, mountPath: /credentials/reader, readOnly: true }
      volumes:
        - name: credentials
          secret: { secretName: sherwood-follower }
        - name: reader
          secret: { secretName: sherwood-reader, defaultMode: 288 } # 0440
