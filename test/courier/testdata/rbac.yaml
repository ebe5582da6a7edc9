# All that courier may do in these tests. Its users are in the group "couriers".
apiVersion: v1
kind: Namespace
metadata: {name: courier-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: courier}
rules:
- {apiGroups: [courier.envshard.dev], resources: [tokens, exports], verbs: [get, list, watch, patch]}
- {apiGroups: [courier.envshard.dev], resources: [tokens/status, exports/status], verbs: [patch]}
- {apiGroups: [""], resources: [secrets, configmaps], verbs: [get, list, watch, create, update, patch, delete]}
- {apiGroups: [""], resources: [namespaces, serviceaccounts, services], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [serviceaccounts/token], verbs: [create]}
- {apiGroups: [""], resources: [events], verbs: [create, patch]}
- {apiGroups: [example.com], resources: ["*"], verbs: [get, list, watch]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, update, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: courier}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: courier}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: couriers}]
