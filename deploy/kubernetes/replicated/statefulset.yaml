apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: sherwood
spec:
  replicas: 3
  template:
    spec:
      # A server hands its slots over before it exits. At the default
      # --move-rate, this is time for about 100 GiB.
      terminationGracePeriodSeconds: 1800
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: topology.kubernetes.io/zone
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: sherwood }
      containers:
        - name: server
          args: [--advertise, "$(POD_NAME).sherwood.$(POD_NAMESPACE).svc.cluster.local:7440"]
          env:
            - { name: POD_INDEX, $patch: delete }
            - { name: SHERWOOD_SHARDS, $patch: delete }
            - { name: POD_NAME, valueFrom: { fieldRef: { fieldPath: metadata.name } } }
            - { name: POD_NAMESPACE, valueFrom: { fieldRef: { fieldPath: metadata.namespace } } }
            - { name: SHERWOOD_ETCD, value: "https://etcd.example:2379" }
            - { name: SHERWOOD_ETCD_CA, value: /credentials/etcd/ca.pem }
            - { name: SHERWOOD_ETCD_CERT, value: /credentials/etcd/cert.pem }
            - { name: SHERWOOD_ETCD_KEY, value: /credentials/etcd/key.pem }
            - { name: SHERWOOD_CLUSTER, value: sherwood }
            - { name: SHERWOOD_REPLICAS, value: "2" }
            # Kubernetes 1.35 and later copy this label from the pod's node.
            # Without the label, the server has no zone.
            - name: SHERWOOD_ZONE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['topology.kubernetes.io/zone']
            - { name: SHERWOOD_PEER_CA, value: /credentials/writer/ca.pem }
            - { name: SHERWOOD_PEER_TOKEN_FILE, value: /credentials/writer/token }
          volumeMounts:
            - { name: writer, mountPath: /credentials/writer, readOnly: true }
            - { name: etcd, mountPath: /credentials/etcd, readOnly: true }
      volumes:
        - name: writer
          secret: { secretName: sherwood-writer, defaultMode: 288 } # 0440
        - name: etcd
          secret: { secretName: sherwood-etcd, defaultMode: 288 }
