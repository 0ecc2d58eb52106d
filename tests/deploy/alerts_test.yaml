# Each alert fires for a sick server, and not for a well one beside it.
rule_files: [../../deploy/prometheus/alerts.yaml]

tests:
  - name: Down
    interval: 1m
    input_series:
      - { series: 'up{job="sherwood",instance="sick"}', values: 1 0x5 }
      - { series: 'up{job="sherwood",instance="well"}', values: 1 1 1 1 0 1 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SherwoodDown",alertstate="firing"})
        eval_time: 4m
        exp_samples: &sick [{ labels: '{instance="sick"}', value: 1 }]

  - name: NotReady
    interval: 1m
    input_series:
      - { series: 'sherwood_ready{job="sherwood",instance="sick"}', values: 0x15 }
      - { series: 'sherwood_ready{job="sherwood",instance="well"}', values: 0x5 1x9 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SherwoodNotReady",alertstate="firing"})
        eval_time: 12m
        exp_samples: *sick

  - name: NotReady, but not for a slow move in a rollout
    interval: 1m
    input_series:
      - { series: 'sherwood_ready{job="sherwood",instance="sick"}', values: 0x15 }
      - { series: 'sherwood_ready{job="sherwood",instance="well"}', values: 0x15 }
      - { series: 'sherwood_moving_slots{job="sherwood",instance="sick"}', values: 4x15 }
      - { series: 'sherwood_moving_slots{job="sherwood",instance="well"}', values: 4x15 }
      - { series: 'sherwood_etcd_lease_held{job="sherwood",instance="sick"}', values: 0x15 }
      - { series: 'sherwood_etcd_lease_held{job="sherwood",instance="well"}', values: 1x15 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SherwoodNotReady",alertstate="firing"})
        eval_time: 12m
        exp_samples: *sick

  - name: NotReady, for a member while nothing moves
    interval: 1m
    input_series:
      - { series: 'sherwood_ready{job="sherwood",instance="sick"}', values: 0x15 }
      - { series: 'sherwood_moving_slots{job="sherwood",instance="sick"}', values: 0x15 }
      - { series: 'sherwood_etcd_lease_held{job="sherwood",instance="sick"}', values: 1x15 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SherwoodNotReady",alertstate="firing"})
        eval_time: 12m
        exp_samples: *sick

  - name: Restarting
    interval: 1m
    input_series:
      - { series: 'process_start_time_seconds{job="sherwood",instance="sick"}', values: 1 2 3 4 }
      - { series: 'process_start_time_seconds{job="sherwood",instance="well"}', values: 1 1 2 2 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SherwoodRestarting",alertstate="firing"})
        eval_time: 3m
        exp_samples: *sick

  - name: DataLoss
    interval: 1m
    input_series:
      - { series: 'sherwood_rpc_errors_total{job="sherwood",instance="sick",code="DATA_LOSS"}', values: 0x55 1x5 }
      - { series: 'sherwood_rpc_errors_total{job="sherwood",instance="well",code="DATA_LOSS"}', values: 1x60 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SherwoodDataLoss",alertstate="firing"})
        eval_time: 60m
        exp_samples: *sick

  - name: DataLoss again, after a restart
    interval: 1m
    input_series:
      - { series: 'sherwood_rpc_errors_total{job="sherwood",instance="sick",code="DATA_LOSS"}', values: 1x60 }
      - { series: 'sherwood_rpc_errors_total{job="sherwood",instance="well",code="DATA_LOSS"}', values: 1x60 }
      - { series: 'process_start_time_seconds{job="sherwood",instance="sick"}', values: 0x55 3300x5 }
      - { series: 'process_start_time_seconds{job="sherwood",instance="well"}', values: 0x60 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SherwoodDataLoss",alertstate="firing"})
        eval_time: 60m
        exp_samples: *sick

  - name: LogFailing
    interval: 1m
    input_series:
      - { series: 'sherwood_log_failing{job="sherwood",instance="sick"}', values: 1x3 }
      - { series: 'sherwood_log_failing{job="sherwood",instance="well"}', values: 0x3 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SherwoodLogFailing",alertstate="firing"})
        eval_time: 3m
        exp_samples: *sick

  - name: SnapshotsFailing
    interval: 1m
    input_series:
      - { series: 'sherwood_snapshot_failures_total{job="sherwood",instance="sick"}', values: 0+6x3 }
      - { series: 'sherwood_snapshot_failures_total{job="sherwood",instance="well"}', values: 6x3 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SherwoodSnapshotsFailing",alertstate="firing"})
        eval_time: 3m
        exp_samples: *sick

  - name: DiskLow
    interval: 1m
    input_series:
      - { series: 'sherwood_disk_free_bytes{job="sherwood",instance="sick",directory="data"}', values: 4e9x9 }
      - { series: 'sherwood_disk_free_bytes{job="sherwood",instance="well",directory="data"}', values: 2e10x9 }
      - { series: 'sherwood_row_memory_bytes{job="sherwood",instance="sick"}', values: 4e9x9 }
      - { series: 'sherwood_row_memory_bytes{job="sherwood",instance="well"}', values: 4e9x9 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SherwoodDiskLow",alertstate="firing"})
        eval_time: 8m
        exp_samples: *sick

  - name: MemoryLow
    interval: 1m
    input_series:
      - { series: 'sherwood_free_memory_bytes{job="sherwood",instance="sick"}', values: 1e8x5 }
      - { series: 'sherwood_free_memory_bytes{job="sherwood",instance="well"}', values: 1e9x5 }
      - { series: 'process_resident_memory_bytes{job="sherwood",instance="sick"}', values: 4e9x5 }
      - { series: 'process_resident_memory_bytes{job="sherwood",instance="well"}', values: 3e9x5 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SherwoodMemoryLow",alertstate="firing"})
        eval_time: 4m
        exp_samples: *sick

  - name: MemoryFilling
    interval: 1m
    input_series:
      - { series: 'sherwood_row_memory_bytes{job="sherwood",instance="sick"}', values: 9e8x9 }
      - { series: 'sherwood_row_memory_bytes{job="sherwood",instance="well"}', values: 1e9x9 }
      - { series: 'sherwood_row_memory_limit_bytes{job="sherwood",instance="sick"}', values: 1e9x9 }
      - { series: 'sherwood_row_memory_limit_bytes{job="sherwood",instance="well"}', values: 1e9x9 }
      - { series: 'sherwood_memory_full{job="sherwood",instance="sick"}', values: 0x9 }
      - { series: 'sherwood_memory_full{job="sherwood",instance="well"}', values: 1x9 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SherwoodMemoryFilling",alertstate="firing"})
        eval_time: 8m
        exp_samples: *sick

  - name: MemoryFilling, where tables spill
    interval: 1m
    input_series:
      - { series: 'sherwood_row_memory_bytes{job="sherwood",instance="sick"}', values: 9.5e8x9 }
      - { series: 'sherwood_row_memory_bytes{job="sherwood",instance="well"}', values: 9.5e8x9 }
      - { series: 'sherwood_spillable_bytes{job="sherwood",instance="sick"}', values: 5e7x9 }
      - { series: 'sherwood_spillable_bytes{job="sherwood",instance="well"}', values: 8e8x9 }
      - { series: 'sherwood_row_memory_limit_bytes{job="sherwood",instance="sick"}', values: 1e9x9 }
      - { series: 'sherwood_row_memory_limit_bytes{job="sherwood",instance="well"}', values: 1e9x9 }
      - { series: 'sherwood_memory_full{job="sherwood",instance="sick"}', values: 0x9 }
      - { series: 'sherwood_memory_full{job="sherwood",instance="well"}', values: 0x9 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SherwoodMemoryFilling",alertstate="firing"})
        eval_time: 8m
        exp_samples: *sick

  - name: SpillFilling
    interval: 1m
    input_series:
      - { series: 'sherwood_spill_fullness{job="sherwood",instance="sick"}', values: 0.9x9 }
      - { series: 'sherwood_spill_fullness{job="sherwood",instance="well"}', values: 0.98x9 }
      - { series: 'sherwood_spill_fullness{job="sherwood",instance="roomy"}', values: 0.5x9 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SherwoodSpillFilling",alertstate="firing"})
        eval_time: 8m
        exp_samples: *sick

  - name: SpillFull
    interval: 1m
    input_series:
      - { series: 'sherwood_spill_full{job="sherwood",instance="sick"}', values: 1x9 }
      - { series: 'sherwood_spill_full{job="sherwood",instance="well"}', values: 0x5 1x3 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SherwoodSpillFull",alertstate="firing"})
        eval_time: 8m
        exp_samples: *sick

  - name: SpillFailing
    interval: 1m
    input_series:
      - { series: 'sherwood_spill_failing{job="sherwood",instance="sick"}', values: 0 1x3 }
      - { series: 'sherwood_spill_failing{job="sherwood",instance="well"}', values: 0 1 0 0 1 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SherwoodSpillFailing",alertstate="firing"})
        eval_time: 4m
        exp_samples: *sick

  - name: ColdReadsFailing
    interval: 1m
    input_series:
      - { series: 'sherwood_table_disk_read_failures_total{job="sherwood",instance="sick",table="t"}', values: 0x3 1x3 }
      - { series: 'sherwood_table_disk_read_failures_total{job="sherwood",instance="well",table="t"}', values: 2x7 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SherwoodColdReadsFailing",alertstate="firing"})
        eval_time: 6m
        exp_samples: *sick

  - name: GroupBroken
    interval: 1m
    input_series:
      - { series: 'sherwood_group_breaks_total{job="sherwood",instance="sick"}', values: 0x3 1x3 }
      - { series: 'sherwood_group_breaks_total{job="sherwood",instance="well"}', values: 2x7 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SherwoodGroupBroken",alertstate="firing"})
        eval_time: 6m
        exp_samples: *sick

  - name: Errors
    interval: 1m
    input_series:
      - { series: 'sherwood_rpc_errors_total{job="sherwood",instance="sick",method="Push",code="UNAVAILABLE"}', values: 0+10x15 }
      - { series: 'sherwood_rpc_errors_total{job="sherwood",instance="well",method="Push",code="UNAVAILABLE"}', values: 0+1x15 }
      - { series: 'sherwood_rpc_duration_seconds_count{job="sherwood",instance="sick",method="Push"}', values: 0+100x15 }
      - { series: 'sherwood_rpc_duration_seconds_count{job="sherwood",instance="well",method="Push"}', values: 0+100x15 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SherwoodErrors",alertstate="firing"})
        eval_time: 15m
        exp_samples: *sick

  - name: Slow
    interval: 1m
    input_series:
      - { series: 'sherwood_rpc_duration_seconds_bucket{job="sherwood",instance="sick",method="Pull",le="1"}', values: 0+90x15 }
      - { series: 'sherwood_rpc_duration_seconds_bucket{job="sherwood",instance="well",method="Pull",le="1"}', values: 0+100x15 }
      - { series: 'sherwood_rpc_duration_seconds_bucket{job="sherwood",instance="sick",method="Pull",le="10"}', values: 0+100x15 }
      - { series: 'sherwood_rpc_duration_seconds_bucket{job="sherwood",instance="well",method="Pull",le="10"}', values: 0+100x15 }
      - { series: 'sherwood_rpc_duration_seconds_bucket{job="sherwood",instance="sick",method="Pull",le="+Inf"}', values: 0+100x15 }
      - { series: 'sherwood_rpc_duration_seconds_bucket{job="sherwood",instance="well",method="Pull",le="+Inf"}', values: 0+100x15 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SherwoodSlow",alertstate="firing"})
        eval_time: 15m
        exp_samples: *sick

  - name: Slow, for pooled pulls but not for steps that wait for other workers
    interval: 1m
    input_series:
      - { series: 'sherwood_rpc_duration_seconds_bucket{job="sherwood",instance="sick",method="PullPooled",le="1"}', values: 0+90x15 }
      - { series: 'sherwood_rpc_duration_seconds_bucket{job="sherwood",instance="well",method="PushStep",le="1"}', values: 0+90x15 }
      - { series: 'sherwood_rpc_duration_seconds_bucket{job="sherwood",instance="sick",method="PullPooled",le="10"}', values: 0+100x15 }
      - { series: 'sherwood_rpc_duration_seconds_bucket{job="sherwood",instance="well",method="PushStep",le="10"}', values: 0+100x15 }
      - { series: 'sherwood_rpc_duration_seconds_bucket{job="sherwood",instance="sick",method="PullPooled",le="+Inf"}', values: 0+100x15 }
      - { series: 'sherwood_rpc_duration_seconds_bucket{job="sherwood",instance="well",method="PushStep",le="+Inf"}', values: 0+100x15 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SherwoodSlow",alertstate="firing"})
        eval_time: 15m
        exp_samples: *sick

  - name: UpdatesRefused
    interval: 1m
    input_series:
      - { series: 'sherwood_table_refused_updates_total{job="sherwood",instance="sick"}', values: 0 0 1 }
      - { series: 'sherwood_table_refused_updates_total{job="sherwood",instance="well"}', values: 5 5 5 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SherwoodUpdatesRefused",alertstate="firing"})
        eval_time: 2m
        exp_samples: *sick

  - name: RestoreStuck
    interval: 1m
    input_series:
      - { series: 'sherwood_table_restoring{job="sherwood",instance="sick"}', values: 1x35 }
      - { series: 'sherwood_table_restoring{job="sherwood",instance="well"}', values: 0x20 1x14 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SherwoodRestoreStuck",alertstate="firing"})
        eval_time: 35m
        exp_samples: *sick

  - name: CheckpointOld
    interval: 1m
    input_series:
      - { series: 'sherwood_last_checkpoint_timestamp_seconds{job="sherwood",instance="sick"}', values: -90000x200 }
      - { series: 'sherwood_last_checkpoint_timestamp_seconds{job="sherwood",instance="well"}', values: -90000x200 }
      - { series: 'sherwood_rpc_keys_total{job="sherwood",instance="sick",method="Push"}', values: 0+1x200 }
      - { series: 'sherwood_rpc_keys_total{job="sherwood",instance="well",method="Push"}', values: 7x200 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SherwoodCheckpointOld",alertstate="firing"})
        eval_time: 200m
        exp_samples: *sick

  - name: CheckpointOld, in synchronous training
    interval: 1m
    input_series:
      - { series: 'sherwood_last_checkpoint_timestamp_seconds{job="sherwood",instance="sick"}', values: -90000x200 }
      - { series: 'sherwood_last_checkpoint_timestamp_seconds{job="sherwood",instance="well"}', values: -90000x200 }
      - { series: 'sherwood_rpc_keys_total{job="sherwood",instance="sick",method="PushStep"}', values: 0+1x200 }
      - { series: 'sherwood_rpc_keys_total{job="sherwood",instance="well",method="Pull"}', values: 0+1x200 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SherwoodCheckpointOld",alertstate="firing"})
        eval_time: 200m
        exp_samples: *sick

  - name: UnknownCallers
    interval: 1m
    input_series:
      - { series: 'sherwood_unauthenticated_calls_total{job="sherwood",instance="sick"}', values: 0+1x20 }
      - { series: 'sherwood_unauthenticated_calls_total{job="sherwood",instance="well"}', values: 0 1x19 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SherwoodUnknownCallers",alertstate="firing"})
        eval_time: 20m
        exp_samples: *sick

  - name: CredentialsStale
    interval: 1m
    input_series:
      - { series: 'sherwood_credentials_stale{job="sherwood",instance="sick"}', values: 1x6 }
      - { series: 'sherwood_credentials_stale{job="sherwood",instance="well"}', values: 1 0x5 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SherwoodCredentialsStale",alertstate="firing"})
        eval_time: 6m
        exp_samples: *sick

  - name: CertificateExpiring
    interval: 1m
    input_series:
      - { series: 'sherwood_certificate_expiry_timestamp_seconds{job="sherwood",instance="sick"}', values: 1e6x2 }
      - { series: 'sherwood_certificate_expiry_timestamp_seconds{job="sherwood",instance="well"}', values: 2e6x2 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SherwoodCertificateExpiring",alertstate="firing"})
        eval_time: 1m
        exp_samples: *sick

  - name: SlotsLost
    interval: 1m
    input_series:
      - { series: 'sherwood_lost_slots{job="sherwood",instance="sick"}', values: 1x3 }
      - { series: 'sherwood_lost_slots{job="sherwood",instance="well"}', values: 0x3 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SherwoodSlotsLost",alertstate="firing"})
        eval_time: 3m
        exp_samples: *sick

  - name: SlotsLost, but not on the word of a server that is out of the cluster
    interval: 1m
    input_series:
      - { series: 'sherwood_lost_slots{job="sherwood",instance="sick"}', values: 1x3 }
      - { series: 'sherwood_lost_slots{job="sherwood",instance="out"}', values: 1x3 }
      - { series: 'sherwood_etcd_lease_held{job="sherwood",instance="sick"}', values: 1x3 }
      - { series: 'sherwood_etcd_lease_held{job="sherwood",instance="out"}', values: 0x3 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SherwoodSlotsLost",alertstate="firing"})
        eval_time: 3m
        exp_samples: *sick

  - name: SlotsLost, while no server has a lease
    interval: 1m
    input_series:
      - { series: 'sherwood_lost_slots{job="sherwood",instance="sick"}', values: 1x3 }
      - { series: 'sherwood_etcd_lease_held{job="sherwood",instance="sick"}', values: 0x3 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SherwoodSlotsLost",alertstate="firing"})
        eval_time: 3m
        exp_samples: *sick

  - name: SlotsExposed
    interval: 1m
    input_series:
      - { series: 'sherwood_exposed_slots{job="sherwood",instance="sick"}', values: 1x32 }
      - { series: 'sherwood_exposed_slots{job="sherwood",instance="well"}', values: 0x32 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SherwoodSlotsExposed",alertstate="firing"})
        eval_time: 32m
        exp_samples: *sick

  - name: SlotsExposed, but not on the word of a server that is out of the cluster
    interval: 1m
    input_series:
      - { series: 'sherwood_exposed_slots{job="sherwood",instance="sick"}', values: 1x32 }
      - { series: 'sherwood_exposed_slots{job="sherwood",instance="out"}', values: 1x32 }
      - { series: 'sherwood_etcd_lease_held{job="sherwood",instance="sick"}', values: 1x32 }
      - { series: 'sherwood_etcd_lease_held{job="sherwood",instance="out"}', values: 0x32 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SherwoodSlotsExposed",alertstate="firing"})
        eval_time: 32m
        exp_samples: *sick

  - name: EtcdUnreachable
    interval: 1m
    input_series:
      - { series: 'sherwood_etcd_reachable{job="sherwood",instance="sick"}', values: 0x3 }
      - { series: 'sherwood_etcd_reachable{job="sherwood",instance="well"}', values: 1x3 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SherwoodEtcdUnreachable",alertstate="firing"})
        eval_time: 3m
        exp_samples: *sick

  - name: NoLease
    interval: 1m
    input_series:
      - { series: 'sherwood_etcd_lease_held{job="sherwood",instance="sick"}', values: 0x3 }
      - { series: 'sherwood_etcd_lease_held{job="sherwood",instance="well"}', values: 1 1 1 0 }
      - { series: 'sherwood_etcd_lease_held{job="sherwood",instance="cut-off"}', values: 0x3 }
      - { series: 'sherwood_etcd_reachable{job="sherwood",instance="sick"}', values: 1x3 }
      - { series: 'sherwood_etcd_reachable{job="sherwood",instance="well"}', values: 1x3 }
      - { series: 'sherwood_etcd_reachable{job="sherwood",instance="cut-off"}', values: 0x3 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SherwoodNoLease",alertstate="firing"})
        eval_time: 3m
        exp_samples: *sick

  - name: ServersUnreachable
    interval: 1m
    input_series:
      - { series: 'sherwood_unreachable_servers{job="sherwood",instance="sick"}', values: 1x4 }
      - { series: 'sherwood_unreachable_servers{job="sherwood",instance="well"}', values: 0 1 0 1 1 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SherwoodServersUnreachable",alertstate="firing"})
        eval_time: 4m
        exp_samples: *sick

  - name: FollowerDown, apart from a shard that is down
    interval: 1m
    input_series:
      - { series: 'up{job="sherwood-follower",instance="sick"}', values: 1 0x5 }
      - { series: 'up{job="sherwood-follower",instance="well"}', values: 1 1 1 1 0 1 }
      - { series: 'up{job="sherwood",instance="shard"}', values: 1 0x5 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SherwoodFollowerDown",alertstate="firing"})
        eval_time: 4m
        exp_samples: *sick
      - expr: count by (instance) (ALERTS{alertname="SherwoodDown",alertstate="firing"})
        eval_time: 4m
        exp_samples: &shard [{ labels: '{instance="shard"}', value: 1 }]

  - name: FollowerNotReady, apart from a shard that is not
    interval: 1m
    input_series:
      - { series: 'sherwood_ready{job="sherwood-follower",instance="sick"}', values: 0x20 }
      - { series: 'sherwood_ready{job="sherwood-follower",instance="well"}', values: 0x12 1x7 }
      - { series: 'sherwood_ready{job="sherwood",instance="shard"}', values: 0x20 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SherwoodFollowerNotReady",alertstate="firing"})
        eval_time: 17m
        exp_samples: *sick
      - expr: count by (instance) (ALERTS{alertname="SherwoodNotReady",alertstate="firing"})
        eval_time: 17m
        exp_samples: *shard

  - name: Restarting, for a follower
    interval: 1m
    input_series:
      - { series: 'process_start_time_seconds{job="sherwood-follower",instance="sick"}', values: 1 2 3 4 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SherwoodRestarting",alertstate="firing"})
        eval_time: 3m
        exp_samples: *sick

  - name: FollowerLagging behind a cluster, once it has loaded
    interval: 1m
    input_series:
      - { series: 'sherwood_follower_lag_seconds{job="sherwood-follower",instance="sick"}', values: 0+60x5 }
      - { series: 'sherwood_follower_lag_seconds{job="sherwood-follower",instance="well"}', values: 0 0 0 0 30 0 }
      - { series: 'sherwood_follower_lag_seconds{job="sherwood-follower",instance="loading"}', values: 0+60x5 }
      - { series: 'sherwood_follower_info{job="sherwood-follower",instance="sick",source="cluster"}', values: 1x5 }
      - { series: 'sherwood_follower_info{job="sherwood-follower",instance="well",source="cluster"}', values: 1x5 }
      - { series: 'sherwood_follower_info{job="sherwood-follower",instance="loading",source="cluster"}', values: 1x5 }
      - { series: 'sherwood_ready{job="sherwood-follower",instance="sick"}', values: 1x5 }
      - { series: 'sherwood_ready{job="sherwood-follower",instance="well"}', values: 1x5 }
      - { series: 'sherwood_ready{job="sherwood-follower",instance="loading"}', values: 0x5 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SherwoodFollowerLagging",alertstate="firing"})
        eval_time: 4m
        exp_samples: *sick

  - name: FollowerLagging behind a folder, after time for a load
    interval: 1m
    input_series:
      - { series: 'sherwood_follower_lag_seconds{job="sherwood-follower",instance="sick"}', values: 0+60x20 }
      - { series: 'sherwood_follower_lag_seconds{job="sherwood-follower",instance="well"}', values: 0x9 0+60x10 }
      - { series: 'sherwood_follower_info{job="sherwood-follower",instance="sick",source="checkpoints"}', values: 1x20 }
      - { series: 'sherwood_follower_info{job="sherwood-follower",instance="well",source="checkpoints"}', values: 1x20 }
      - { series: 'sherwood_ready{job="sherwood-follower",instance="sick"}', values: 1x20 }
      - { series: 'sherwood_ready{job="sherwood-follower",instance="well"}', values: 1x20 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SherwoodFollowerLagging",alertstate="firing"})
        eval_time: 19m
        exp_samples: *sick

  - name: FollowerLagging at a bad checkpoint
    interval: 1m
    input_series:
      - { series: 'sherwood_follower_lag_seconds{job="sherwood-follower",instance="sick"}', values: 0+60x5 }
      - { series: 'sherwood_follower_lag_seconds{job="sherwood-follower",instance="well"}', values: 0+60x5 }
      - { series: 'sherwood_follower_failing{job="sherwood-follower",instance="sick"}', values: 1x5 }
      - { series: 'sherwood_follower_failing{job="sherwood-follower",instance="well"}', values: 0x5 }
      - { series: 'sherwood_ready{job="sherwood-follower",instance="sick"}', values: 1x5 }
      - { series: 'sherwood_ready{job="sherwood-follower",instance="well"}', values: 1x5 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SherwoodFollowerLagging",alertstate="firing"})
        eval_time: 3m
        exp_samples: *sick

  - name: FollowerClamping
    interval: 1m
    input_series:
      - { series: 'sherwood_follower_table_clamped_rows_total{job="sherwood-follower",instance="sick",table="t"}', values: 0 0 3 3 }
      - { series: 'sherwood_follower_table_clamped_rows_total{job="sherwood-follower",instance="well",table="t"}', values: 0x3 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SherwoodFollowerClamping",alertstate="firing"})
        eval_time: 3m
        exp_samples: *sick
