apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: election}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: election}
subjects:
- {kind: ServiceAccount, name: manager, namespace: system}
