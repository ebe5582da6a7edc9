# Code generated from the Helm chart by "make manifests". DO NOT EDIT.
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: courier
  namespace: "courier-system"
  labels:
    app.kubernetes.io/name: "courier"
    app.kubernetes.io/instance: "courier"
    app.kubernetes.io/version: "v0.1.0"
spec:
  maxUnavailable: 1
  # A replica that is not ready does no work, and must not hold up a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: "courier"
      app.kubernetes.io/instance: "courier"
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: courier
  namespace: "courier-system"
  labels:
    app.kubernetes.io/name: "courier"
    app.kubernetes.io/instance: "courier"
    app.kubernetes.io/version: "v0.1.0"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: courier-metrics-reader
  labels:
    app.kubernetes.io/name: "courier"
    app.kubernetes.io/instance: "courier"
    app.kubernetes.io/version: "v0.1.0"
rules:
  - nonResourceURLs: [/metrics]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: courier
  labels:
    app.kubernetes.io/name: "courier"
    app.kubernetes.io/instance: "courier"
    app.kubernetes.io/version: "v0.1.0"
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
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch]
  # To check who asks for /metrics.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: courier
  labels:
    app.kubernetes.io/name: "courier"
    app.kubernetes.io/instance: "courier"
    app.kubernetes.io/version: "v0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: courier
subjects:
  - kind: ServiceAccount
    name: courier
    namespace: "courier-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: courier-leases
  namespace: "courier-system"
  labels:
    app.kubernetes.io/name: "courier"
    app.kubernetes.io/instance: "courier"
    app.kubernetes.io/version: "v0.1.0"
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
  name: courier-leases
  namespace: "courier-system"
  labels:
    app.kubernetes.io/name: "courier"
    app.kubernetes.io/instance: "courier"
    app.kubernetes.io/version: "v0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: courier-leases
subjects:
  - kind: ServiceAccount
    name: courier
    namespace: "courier-system"
---
apiVersion: v1
kind: Service
metadata:
  name: courier-metrics
  namespace: "courier-system"
  labels:
    app.kubernetes.io/name: "courier"
    app.kubernetes.io/instance: "courier"
    app.kubernetes.io/version: "v0.1.0"
spec:
  # Each replica has figures of its own, which matter most while it is not ready.
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: "courier"
    app.kubernetes.io/instance: "courier"
  ports:
    - {name: metrics, port: 8443, targetPort: metrics}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: courier
  namespace: "courier-system"
  labels:
    app.kubernetes.io/name: "courier"
    app.kubernetes.io/instance: "courier"
    app.kubernetes.io/version: "v0.1.0"
spec:
  replicas: 3
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: "courier"
      app.kubernetes.io/instance: "courier"
  template:
    metadata:
      labels:
        app.kubernetes.io/name: "courier"
        app.kubernetes.io/instance: "courier"
        app.kubernetes.io/version: "v0.1.0"
    spec:
      serviceAccountName: courier
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: courier
          image: "courier:v0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - --environment=prod
            - --default-environment=prod
            - --lease-namespace=courier-system
            - --lease-duration=10s
            - --orphan-grace=5m
            - --give-up-after=10m
            - --cache=full
            - --workers=4
            - --export-kinds=Service,ConfigMap
            - --health-probe-bind-address=:8081
            - --metrics-bind-address=:8443
            - --metrics-secure=true
          ports:
            - {name: health, containerPort: 8081}
            - {name: metrics, containerPort: 8443}
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            initialDelaySeconds: 30
            periodSeconds: 20
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 5
            timeoutSeconds: 3
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 50m
              memory: 128Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
      topologySpreadConstraints:
        - labelSelector:
            matchLabels:
              app.kubernetes.io/instance: courier
              app.kubernetes.io/name: courier
          maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
        - labelSelector:
            matchLabels:
              app.kubernetes.io/instance: courier
              app.kubernetes.io/name: courier
          maxSkew: 1
          topologyKey: topology.kubernetes.io/zone
          whenUnsatisfiable: ScheduleAnyway
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: courier-leases
  labels:
    app.kubernetes.io/name: "courier"
    app.kubernetes.io/instance: "courier"
    app.kubernetes.io/version: "v0.1.0"
spec:
  # After the control plane's own Leases (100 and 200), before any workload's requests.
  matchingPrecedence: 250
  priorityLevelConfiguration:
    name: courier-leases
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount:
            name: courier
            namespace: "courier-system"
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          namespaces: ["courier-system"]
          verbs: ["*"]
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  name: courier-leases
  labels:
    app.kubernetes.io/name: "courier"
    app.kubernetes.io/instance: "courier"
    app.kubernetes.io/version: "v0.1.0"
spec:
  # The built-in leader-election level has the same share, and also lends none.
  type: Limited
  limited:
    nominalConcurrencyShares: 10
    lendablePercent: 0
    limitResponse:
      type: Queue
      queuing: {queues: 16, handSize: 4, queueLengthLimit: 50}
