apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: op.canary.envshard.dev
  namespace: op-system
  labels:
    envshard.dev/operator: op
  annotations:
    envshard.dev/record: '{"format":1,"environment":"next","percent":30}'
