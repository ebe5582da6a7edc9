apiVersion: v2
name: courier
description: Keeps short-lived tokens fresh in Secrets, with every replica at work
type: application
version: 0.1.0
appVersion: v0.1.0
# The CRDs have validation rules, and FlowSchema is v1.
kubeVersion: ">=1.30.0-0"
