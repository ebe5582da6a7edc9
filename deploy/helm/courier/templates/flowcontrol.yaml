{{- if .Values.flowControl.enabled }}
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  name: {{ include "courier.fullname" . }}-leases
  labels:
    {{- include "courier.labels" . | nindent 4 }}
spec:
  # The built-in leader-election level has the same share, and also lends none.
  type: Limited
  limited:
    nominalConcurrencyShares: 10
    lendablePercent: 0
    limitResponse:
      type: Queue
      queuing: {queues: 16, handSize: 4, queueLengthLimit: 50}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: {{ include "courier.fullname" . }}-leases
  labels:
    {{- include "courier.labels" . | nindent 4 }}
spec:
  # After the control plane's own Leases (100 and 200), before any workload's requests.
  matchingPrecedence: 250
  priorityLevelConfiguration:
    name: {{ include "courier.fullname" . }}-leases
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount:
            name: {{ include "courier.serviceAccountName" . }}
            namespace: {{ .Release.Namespace | quote }}
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          namespaces: [{{ include "courier.leaseNamespace" . | quote }}]
          verbs: ["*"]
{{- end }}
