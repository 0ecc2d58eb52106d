# These expect the scrape jobs to be named sherwood and, for followers, sherwood-follower.
groups:
  - name: sherwood
    rules:
      - alert: SherwoodDown
        expr: up{job="sherwood"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer. Calls for its keys time out, unless other servers have copies."

      # In a rollout, an elastic server is not ready for as long as slots move.
      - alert: SherwoodNotReady
        expr: >-
          sherwood_ready{job!="sherwood-follower"} == 0
          unless (sherwood_moving_slots > 0 and sherwood_etcd_lease_held == 1)
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has not been ready for 10 minutes: its /ready says why."

      - alert: SherwoodRestarting
        expr: changes(process_start_time_seconds{job=~"sherwood|sherwood-follower"}[30m]) >= 3
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps restarting: was it killed for memory?"

      # Such an error follows a restart, often before the first scrape.
      - alert: SherwoodDataLoss
        expr: >-
          increase(sherwood_rpc_errors_total{code="DATA_LOSS"}[15m]) > 0
          or (sherwood_rpc_errors_total{code="DATA_LOSS"} > 0
          and ignoring (method, code) time() - process_start_time_seconds < 15 * 60)
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has lost acknowledged writes, or found a damaged checkpoint or file of rows."

      - alert: SherwoodLogFailing
        expr: sherwood_log_failing == 1
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot write its log, and refuses writes."

      - alert: SherwoodSnapshotsFailing
        expr: increase(sherwood_snapshot_failures_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot write a snapshot."

      - alert: SherwoodDiskLow
        expr: >-
          sherwood_disk_free_bytes{directory="data"}
          < ignoring (directory) (sherwood_row_memory_bytes + 2 ^ 30)
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} may have no room for its next snapshot."

      - alert: SherwoodMemoryLow
        expr: sherwood_free_memory_bytes < 0.05 * process_resident_memory_bytes
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The machine or container of {{ $labels.instance }} is almost out of memory."

      # Once it is full, tables evict, or another alert fires. Tables that spill
      # fill memory by design, so what they would give up does not count.
      - alert: SherwoodMemoryFilling
        expr: >-
          (sherwood_row_memory_bytes - sherwood_spillable_bytes or sherwood_row_memory_bytes)
          > 0.85 * sherwood_row_memory_limit_bytes and sherwood_memory_full == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is near its memory limit, where tables that cannot evict turn keys away."

      # Tables that evict stay just below 1, which is no fault.
      - alert: SherwoodSpillFilling
        expr: sherwood_spill_fullness > 0.85 < 0.95
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is running out of disk for cold rows, or of memory for their indexes."

      - alert: SherwoodSpillFull
        expr: sherwood_spill_full == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Tables that spill cannot grow on {{ $labels.instance }}: 'sherwood status' says why."

      - alert: SherwoodSpillFailing
        expr: sherwood_spill_failing == 1
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "The disk of {{ $labels.instance }} takes no rows, so writes that need memory fail."

      - alert: SherwoodColdReadsFailing
        expr: increase(sherwood_table_disk_read_failures_total[10m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot read some cold rows of {{ $labels.table }}: its disk hangs, or a file is damaged."

      - alert: SherwoodGroupBroken
        expr: increase(sherwood_group_breaks_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "A synchronous group broke on {{ $labels.instance }}: 'sherwood groups' says why."

      - alert: SherwoodErrors
        expr: >-
          sum without (method, code) (rate(sherwood_rpc_errors_total{code!~"NOT_FOUND|ALREADY_EXISTS"}[5m]))
          > 0.05 * sum without (method) (rate(sherwood_rpc_duration_seconds_count[5m]))
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Over 5% of calls to {{ $labels.instance }} fail."

      - alert: SherwoodSlow
        expr: histogram_quantile(0.99, rate(sherwood_rpc_duration_seconds_bucket{method=~"Pull|PullPooled|Push"}[5m])) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.method }} on {{ $labels.instance }} takes over a second at the 99th percentile."

      - alert: SherwoodUpdatesRefused
        expr: increase(sherwood_table_refused_updates_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} left rows of {{ $labels.table }} unchanged, for {{ $labels.reason }}."

      - alert: SherwoodRestoreStuck
        expr: sherwood_table_restoring == 1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "The restore of {{ $labels.table }} on {{ $labels.instance }} has not ended, or has failed."

      - alert: SherwoodCheckpointOld
        expr: >-
          time() - sherwood_last_checkpoint_timestamp_seconds > 24 * 3600
          and sum without (method) (increase(sherwood_rpc_keys_total{method=~"Push|PushStep|Assign|Erase"}[2h])) > 0
        for: 3h
        labels: { severity: warning }
        annotations:
          summary: "Rows are changing, and {{ $labels.instance }} has no checkpoint from the last day."

      - alert: SherwoodUnknownCallers
        expr: rate(sherwood_unauthenticated_calls_total[5m]) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Something keeps calling {{ $labels.instance }} without a valid token."

      - alert: SherwoodCredentialsStale
        expr: sherwood_credentials_stale == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has a bad file of credentials, and would not start again."

      - alert: SherwoodCertificateExpiring
        expr: sherwood_certificate_expiry_timestamp_seconds - time() < 14 * 24 * 3600
        labels: { severity: warning }
        annotations:
          summary: "The certificate of {{ $labels.instance }} expires within two weeks."

  - name: sherwood-elastic
    rules:
      # A server with no lease may have old counts. This alert and the next
      # believe it only while no server has a lease.
      - alert: SherwoodSlotsLost
        expr: >-
          sherwood_lost_slots > 0
          unless (sherwood_etcd_lease_held == 0 and on (job) sherwood_etcd_lease_held == 1)
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Some slots have no copy in service, so calls for their keys time out."
          description: >-
            Start the servers that 'sherwood status' shows as down. After a full stop, a slot waits for
            every server that had a copy. If one is gone for good, run 'sherwood abandon HOST:PORT'.

      - alert: SherwoodSlotsExposed
        expr: >-
          sherwood_exposed_slots > 0
          unless (sherwood_etcd_lease_held == 0 and on (job) sherwood_etcd_lease_held == 1)
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "Some slots have too few copies: are there enough servers, with enough memory?"

      - alert: SherwoodEtcdUnreachable
        expr: sherwood_etcd_reachable == 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot reach etcd, so nothing can fail over."

      # A server that cannot reach etcd has the alert above instead.
      - alert: SherwoodNoLease
        expr: sherwood_etcd_lease_held == 0 unless sherwood_etcd_reachable == 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} holds no lease in etcd, so it cannot keep slots: its log says why."

      # A server that has died stops counting within seconds, as its lease lapses.
      - alert: SherwoodServersUnreachable
        expr: sherwood_unreachable_servers > 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} gets no answer from {{ $value }} of the other servers: check the network and --peer-*."

  - name: sherwood-followers
    rules:
      - alert: SherwoodFollowerDown
        expr: up{job="sherwood-follower"} == 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "The follower {{ $labels.instance }} does not answer. Its clients need another follower of its shard."

      - alert: SherwoodFollowerNotReady
        expr: sherwood_ready{job="sherwood-follower"} == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The follower {{ $labels.instance }} has not loaded its tables in 15 minutes: its /ready says why."

      # A large checkpoint takes minutes to load, so a follower of a folder has longer.
      - alert: SherwoodFollowerLagging
        expr: >-
          (sherwood_follower_lag_seconds > 10 and on (job, instance) sherwood_follower_info{source="cluster"}
          or sherwood_follower_lag_seconds > 15 * 60
          or sherwood_follower_lag_seconds and sherwood_follower_failing == 1)
          and sherwood_ready == 1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "The follower {{ $labels.instance }} is {{ $value | humanizeDuration }} behind its source: 'sherwood status' says why."

      - alert: SherwoodFollowerClamping
        expr: increase(sherwood_follower_table_clamped_rows_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.table }} has weights too large for the --dtype of the follower {{ $labels.instance }}."
