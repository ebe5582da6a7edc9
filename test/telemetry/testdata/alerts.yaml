# Each alert waits for as long as it should, and no other fires with it.
rule_files: [../../../deploy/monitoring/rules.yaml]
evaluation_interval: 1m
tests:
  - name: a rolling update, with a few failed renewals and conflicts
    interval: 1m
    input_series:
      - {series: 'envshard_partitions{instance="a"}', values: '128x9 0x30'}
      - {series: 'envshard_partitions{instance="b"}', values: '128x11 256x28'}
      - {series: 'envshard_lease_margin_seconds{instance="b"}', values: '8x9 0 8x29'}
      - {series: 'envshard_lease_renewal_duration_seconds_count{result="ok"}', values: '0+20x40'}
      - {series: 'envshard_lease_renewal_duration_seconds_count{result="error"}', values: '0x9 3x30'}
      - {series: 'envshard_writes_total{outcome="applied"}', values: '0+10x40'}
      - {series: 'envshard_writes_total{outcome="conflict"}', values: '0+10x40'}
      - {series: 'envshard_objects_ownerless', values: '0x9 5 5 0x28'}
    promql_expr_test:
      - eval_time: 12m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples: []
      - eval_time: 30m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples: []

  - name: a war
    interval: 1m
    input_series:
      - {series: 'envshard_wars_active{field="data.color"}', values: '_ 1x9'}
    promql_expr_test:
      - eval_time: 1m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples: []
      - eval_time: 2m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="EnvshardWriteWar"}', value: 1}]

  - name: a misspelt route
    interval: 1m
    input_series:
      - {series: 'envshard_objects_ownerless{environment="prod"}', values: '1x20'}
      - {series: 'envshard_objects_ownerless{environment="laptop"}', values: '1x20'}
    promql_expr_test:
      - eval_time: 14m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples: []
      - eval_time: 15m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="EnvshardOwnerlessObjects"}', value: 1}]

  - name: a cleanup that keeps failing
    interval: 1m
    input_series:
      - {series: 'envshard_objects_stuck', values: '1x20'}
    promql_expr_test:
      - eval_time: 14m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples: []
      - eval_time: 15m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="EnvshardStuckObjects"}', value: 1}]

  - name: partitions that nobody takes
    interval: 1m
    input_series:
      - {series: 'envshard_partitions', values: '128x9'}
    promql_expr_test:
      - eval_time: 4m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples: []
      - eval_time: 5m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="EnvshardUnassignedPartitions"}', value: 1}]

  - name: a lapsed Lease
    interval: 1m
    input_series:
      - {series: 'envshard_lease_margin_seconds', values: '0x9'}
    promql_expr_test:
      - eval_time: 1m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples: []
      - eval_time: 2m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="EnvshardLeaseLapsed"}', value: 1}]

  - name: failing renewals
    interval: 1m
    input_series:
      - {series: 'envshard_lease_renewal_duration_seconds_count{result="ok"}', values: '0+15x20'}
      - {series: 'envshard_lease_renewal_duration_seconds_count{result="error"}', values: '0+5x20'}
    promql_expr_test:
      - eval_time: 9m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples: []
      - eval_time: 12m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="EnvshardRenewalsFailing"}', value: 1}]

  - name: failing writes
    interval: 1m
    input_series:
      - {series: 'envshard_writes_total{outcome="error"}', values: '0+5x20'}
    promql_expr_test:
      - eval_time: 14m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples: []
      - eval_time: 17m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="EnvshardWritesFailing"}', value: 1}]

  - name: one fenced write, long after another
    interval: 1m
    input_series:
      - {series: 'envshard_writes_total{outcome="fenced"}', values: '1x19 2x9'}
    promql_expr_test:
      - eval_time: 15m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples: []
      - eval_time: 21m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="EnvshardWritesFenced"}', value: 1}]

  - name: the first malformed Lease
    interval: 1m
    input_series:
      - {series: 'envshard_unusable_records_total', values: '_x5 1x9'}
    promql_expr_test:
      - eval_time: 4m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples: []
      - eval_time: 6m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="EnvshardUnusableRecord"}', value: 1}]

  - name: an object fails for a while, and another for good as it moves
    interval: 1m
    input_series:
      - {series: 'envshard_objects_unwell{instance="a", reason="ReconcileHanging"}', values: '1x5 stale'}
      - {series: 'envshard_objects_unwell{instance="a", reason="ReconcileFailing"}', values: '1x7 stale'}
      - {series: 'envshard_objects_unwell{instance="b", reason="ReconcileFailing"}', values: '_x8 1x12'}
    promql_expr_test:
      - eval_time: 14m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples: []
      - eval_time: 15m
        expr: count by (alertname, reason) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="EnvshardUnwellObjects", reason="ReconcileFailing"}', value: 1}]

  - name: a canary goes up, is rolled back, and is aborted under another leader
    interval: 1m
    input_series:
      - {series: 'envshard_rollout_percent{instance="a", canary="next", state="Trying"}', values: '10 10 stale'}
      - {series: 'envshard_rollout_percent{instance="a", canary="next", state="RolledBack"}', values: '_ _ 0 0 stale'}
      - {series: 'envshard_rollout_percent{instance="b", canary="next", state="Ended"}', values: '_x4 0 0'}
    promql_expr_test:
      - eval_time: 1m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples: []
      - eval_time: 2m
        expr: count by (alertname, canary) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="EnvshardCanaryRolledBack", canary="next"}', value: 1}]
      - eval_time: 5m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples: []

  - name: a long pause, and then a quarantine
    interval: 1m
    input_series:
      - {series: 'envshard_objects_paused{reason="Paused"}', values: '1x40'}
      - {series: 'envshard_objects_paused{reason="Quarantined"}', values: '_x30 1x9'}
    promql_expr_test:
      - eval_time: 30m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples: []
      - eval_time: 31m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="EnvshardQuarantinedObjects"}', value: 1}]

  - name: one instance is stuck for a moment, and another for good
    interval: 1m
    input_series:
      - {series: 'envshard_instance_info{instance="a", identity="f3zt"}', values: '1x20'}
      - {series: 'envshard_instance_info{instance="b", identity="k5wq"}', values: '1x20'}
      - {series: 'envshard_instance_stuck{instance="a"}', values: '1 1 0x18'}
      - {series: 'envshard_instance_stuck{instance="b"}', values: '0 1x19'}
    promql_expr_test:
      - eval_time: 2m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples: []
      - eval_time: 3m
        expr: count by (alertname, identity) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="EnvshardInstanceStuck", identity="k5wq"}', value: 1}]

  - name: one instance is stalled for a minute, and another for good
    interval: 1m
    input_series:
      - {series: 'envshard_instance_stalled{instance="a", reason="LeaseLapsed"}', values: '1 1 stale'}
      - {series: 'envshard_instance_stalled{instance="b", reason="LeaseQuota"}', values: '1x20'}
    promql_expr_test:
      - eval_time: 3m
        expr: count by (alertname, reason) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="EnvshardInstanceStalled", reason="LeaseQuota"}', value: 1}]

  - name: one late refresh, and then a token that moves as it expires
    interval: 1m
    input_series:
      - {series: 'envshard_leader{instance="a", environment="prod"}', values: '1x9'}
      - {series: 'envshard_leader{instance="b", environment="prod"}', values: '0x9'}
      - {series: 'courier_overdue_tokens{instance="a", state="expiring"}', values: '0 1 0 0 1 0x4'}
      - {series: 'courier_overdue_tokens{instance="b", state="expired"}', values: '0x4 1 1 0 0 0'}
    promql_expr_test:
      - eval_time: 2m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples: []
      - eval_time: 4m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples: []
      - eval_time: 5m
        expr: count by (alertname, environment) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="CourierTokenExpiring", environment="prod"}', value: 1}]
      - eval_time: 7m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples: []
