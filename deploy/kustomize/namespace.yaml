apiVersion: v1
kind: Namespace
metadata:
  name: courier-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
