# Prometheus alert rules for any operator built on envshard, and one for courier.
# Each has an entry in the runbook in docs/telemetry.md.
#
# A counter's series starts at its first event, which increase() cannot see.
# "unless ... offset" catches that one.
groups:
  - name: envshard
    rules:
      - alert: EnvshardWriteWar
        expr: sum by (cluster, operator, environment, kind, field, rival) (envshard_wars_active) > 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "Something keeps undoing the writes of {{ $labels.operator }}"
          description: "{{ $labels.field }} is fought over on {{ $value }} {{ $labels.kind }} objects in {{ $labels.environment }}{{ with $labels.rival }}, with the field manager {{ . }}{{ end }}."
          runbook: docs/telemetry.md#envshardwritewar
      - alert: EnvshardOwnerlessObjects
        expr: |
          max by (cluster, operator, kind, reason, wanted) (
            sum by (cluster, operator, environment, kind, reason, wanted) (envshard_objects_ownerless)
          ) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "No instance of {{ $labels.operator }} works on some objects"
          description: "{{ $value }} {{ $labels.kind }} objects have no owner: {{ $labels.reason }}{{ with $labels.wanted }} ({{ . }}){{ end }}."
          runbook: docs/telemetry.md#envshardownerlessobjects
      - alert: EnvshardStuckObjects
        expr: sum by (cluster, operator, environment, kind, reason) (envshard_objects_stuck) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.operator }} cannot finish deleting some objects"
          description: "{{ $value }} {{ $labels.kind }} objects are stuck in {{ $labels.environment }}: {{ $labels.reason }}."
          runbook: docs/telemetry.md#envshardstuckobjects
      - alert: EnvshardUnwellObjects
        expr: sum by (cluster, operator, environment, kind, reason) (envshard_objects_unwell) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.operator }} cannot reconcile some objects"
          description: "{{ $value }} {{ $labels.kind }} objects are unwell in {{ $labels.environment }}: {{ $labels.reason }}. Run envshard status."
          runbook: docs/telemetry.md#envshardunwellobjects
      - alert: EnvshardUnassignedPartitions
        expr: sum by (cluster, operator, environment) (envshard_partitions) < 256
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "Some partitions of {{ $labels.operator }} have no instance"
          description: "The instances of {{ $labels.environment }} own {{ $value }} of 256 partitions."
          runbook: docs/telemetry.md#envshardunassignedpartitions
      - alert: EnvshardLeaseLapsed
        expr: envshard_lease_margin_seconds == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "An instance of {{ $labels.operator }} has no valid Lease"
          description: "{{ $labels.instance }} in {{ $labels.environment }} has stopped working."
          runbook: docs/telemetry.md#envshardleaselapsed
      - alert: EnvshardRenewalsFailing
        expr: |
          sum by (cluster, operator, environment, instance) (rate(envshard_lease_renewal_duration_seconds_count{result="error"}[5m]))
            / sum by (cluster, operator, environment, instance) (rate(envshard_lease_renewal_duration_seconds_count[5m])) > 0.1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "An instance of {{ $labels.operator }} often fails to renew its Lease"
          description: "{{ $value | humanizePercentage }} of the renewals of {{ $labels.instance }} in {{ $labels.environment }} fail."
          runbook: docs/telemetry.md#envshardrenewalsfailing
      - alert: EnvshardWritesFailing
        expr: |
          sum by (cluster, operator, environment, resource) (rate(envshard_writes_total{outcome="error"}[5m]))
            / sum by (cluster, operator, environment, resource) (rate(envshard_writes_total[5m])) > 0.25
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The API server refuses many writes of {{ $labels.operator }}"
          description: "{{ $value | humanizePercentage }} of the writes to {{ $labels.resource }} from {{ $labels.environment }} fail."
          runbook: docs/telemetry.md#envshardwritesfailing
      - alert: EnvshardWritesFenced
        expr: |
          sum by (cluster, operator, environment, resource) (
            increase(envshard_writes_total{outcome="fenced"}[10m]) > 0
            or envshard_writes_total{outcome="fenced"} unless envshard_writes_total offset 10m
          )
        labels:
          severity: info
        annotations:
          summary: "A reconcile of {{ $labels.operator }} outlived its right to run"
          description: "Writes to {{ $labels.resource }} from {{ $labels.environment }} were refused before they were sent."
          runbook: docs/telemetry.md#envshardwritesfenced
      - alert: EnvshardUnusableRecord
        expr: |
          sum by (cluster, operator, environment, reason) (
            increase(envshard_unusable_records_total[10m]) > 0
            or envshard_unusable_records_total unless envshard_unusable_records_total offset 10m
          )
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.operator }} met a Lease or claim that it cannot use"
          description: "{{ $labels.environment }} reports {{ $labels.reason }}."
          runbook: docs/telemetry.md#envshardunusablerecord
      - alert: EnvshardQuarantinedObjects
        expr: sum by (cluster, operator, environment, kind) (envshard_objects_paused{reason="Quarantined"}) > 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "Some objects crashed {{ $labels.operator }}, and are no longer reconciled"
          description: "{{ $value }} {{ $labels.kind }} objects are quarantined in {{ $labels.environment }}."
          runbook: docs/telemetry.md#envshardquarantinedobjects
      - alert: EnvshardInstanceStalled
        expr: envshard_instance_stalled > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "An instance of {{ $labels.operator }} cannot work on its objects"
          description: "{{ or $labels.pod $labels.instance }} in {{ $labels.environment }} is stalled: {{ $labels.reason }}. Its log has the cause and the way out."
          runbook: docs/telemetry.md#envshardinstancestalled
      - alert: EnvshardInstanceStuck
        expr: envshard_instance_info and ignoring (identity) envshard_instance_stuck > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "An instance of {{ $labels.operator }} finishes no reconcile"
          description: "Requests wait for {{ $labels.identity }} ({{ or $labels.pod $labels.instance }}) in {{ $labels.environment }}, and all workers of a controller are blocked."
          runbook: docs/telemetry.md#envshardinstancestuck
      - alert: EnvshardCanaryRolledBack
        expr: count by (cluster, operator, canary) (envshard_rollout_percent{state="RolledBack"})
        labels:
          severity: warning
        annotations:
          summary: "A canary of {{ $labels.operator }} was rolled back"
          description: "{{ $labels.canary }} was worse than the default environment, and has lost its objects."
          runbook: docs/telemetry.md#envshardcanaryrolledback
      # The sum leaves out instance and state, so that neither a move nor the expiry restarts the wait.
      - alert: CourierTokenExpiring
        expr: |
          sum by (cluster, operator, environment) (
            courier_overdue_tokens * on (cluster, job, instance) group_left (operator, environment)
              group by (cluster, job, instance, operator, environment) (envshard_leader)
          ) > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.operator }} has not refreshed some tokens in time"
          description: "{{ $value }} tokens in {{ $labels.environment }} have less than a fifth of their lifetime left, or have expired."
          runbook: docs/telemetry.md#couriertokenexpiring
