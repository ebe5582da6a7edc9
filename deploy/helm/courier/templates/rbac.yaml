{{- if .Values.rbac.create }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "courier.fullname" . }}
  labels:
    {{- include "courier.labels" . | nindent 4 }}
rules:
  # A namespace can carry a route.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [courier.envshard.dev]
    resources: [tokens, exports]
    verbs: [get, list, watch, patch]
  - apiGroups: [courier.envshard.dev]
    resources: [tokens/status, exports/status]
    verbs: [patch]
  # What Tokens and Exports make.
  - apiGroups: [""]
    resources: [secrets, configmaps]
    verbs: [get, list, watch, create, update, patch, delete]
  # What they are made from.
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [serviceaccounts/token]
    verbs: [create]
  {{- range .Values.exportKinds }}
  - apiGroups: [{{ .group | default "" | quote }}]
    resources: [{{ .resource }}]
    verbs: [get, list, watch]
  {{- end }}
  {{- if and .Values.metrics.enabled .Values.metrics.secure }}
  # To check who asks for /metrics.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "courier.fullname" . }}
  labels:
    {{- include "courier.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "courier.fullname" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "courier.serviceAccountName" . }}
    namespace: {{ .Release.Namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "courier.fullname" . }}-leases
  namespace: {{ include "courier.leaseNamespace" . | quote }}
  labels:
    {{- include "courier.labels" . | nindent 4 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, update, delete]
  # A Pod's status proves that a replica has crashed, so that its peers need not wait for its Lease.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "courier.fullname" . }}-leases
  namespace: {{ include "courier.leaseNamespace" . | quote }}
  labels:
    {{- include "courier.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "courier.fullname" . }}-leases
subjects:
  - kind: ServiceAccount
    name: {{ include "courier.serviceAccountName" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
