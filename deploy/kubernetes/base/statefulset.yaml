apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: sherwood
spec:
  # With SHERWOOD_SHARDS. To change them, save, deploy anew and restore.
  replicas: 2
  serviceName: sherwood
  # After a full stop, no server of an elastic cluster is ready until the rest
  # are back. So one pod's start must not wait for another's readiness.
  podManagementPolicy: Parallel
  template:
    spec:
      automountServiceAccountToken: false
      # Its variables would be taken for flags.
      enableServiceLinks: false
      # For a last snapshot, when there is no log.
      terminationGracePeriodSeconds: 1800
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: sherwood }
      containers:
        - name: server
          image: sherwood
          command: [sherwood-server]
          # An argument, so that a Kubernetes with no such label is an error and
          # not a second shard 0.
          args: [--shard, $(POD_INDEX)]
          env:
            - name: POD_INDEX
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['apps.kubernetes.io/pod-index']
            - { name: SHERWOOD_SHARDS, value: "2" }
            - name: SHERWOOD_THREADS
              valueFrom:
                resourceFieldRef: { resource: requests.cpu }
            - { name: SHERWOOD_LISTEN, value: "0.0.0.0:7440" }
            - { name: SHERWOOD_METRICS_LISTEN, value: "0.0.0.0:9440" }
            - { name: SHERWOOD_DATA_DIR, value: /data }
            - { name: SHERWOOD_LOG_FORMAT, value: json }
            - { name: SHERWOOD_TLS_CERT, value: /credentials/server/cert.pem }
            - { name: SHERWOOD_TLS_KEY, value: /credentials/server/key.pem }
            - { name: SHERWOOD_WRITE_TOKENS, value: /credentials/server/write-tokens }
            - { name: SHERWOOD_READ_TOKENS, value: /credentials/server/read-tokens }
          ports:
            - { name: grpc, containerPort: 7440 }
            - { name: metrics, containerPort: 9440 }
          resources:
            requests: { cpu: "1", memory: 4Gi }
            limits: { memory: 4Gi }
          readinessProbe:
            httpGet: { path: /ready, port: metrics, scheme: HTTPS }
            periodSeconds: 5
            timeoutSeconds: 3
          # It answers during recovery, however long that takes.
          livenessProbe:
            httpGet: { path: /live, port: metrics, scheme: HTTPS }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 12
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: credentials, mountPath: /credentials/server, readOnly: true }
      volumes:
        - name: credentials
          secret: { secretName: sherwood-server, defaultMode: 288 } # 0440
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          # Tables that spill keep within it, or within SHERWOOD_DISK_LIMIT.
          requests: { storage: 20Gi }
