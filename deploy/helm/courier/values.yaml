replicaCount: 3

image:
  # No image is published: run "make image PUSH=REGISTRY/courier", and name it here.
  repository: courier
  # Default: the chart's appVersion.
  tag: ""
  # sha256:..., which takes the tag's place.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# A second Deployment, which tries another tag of the image. All other values apply to both.
canary:
  # There is no canary while the tag and the digest are empty.
  image:
    tag: ""
    digest: ""
  environment: next
  replicaCount: 1
  # The percentages of the objects that it goes up through, such as [1, 10, 50, 100]. It is rolled
  # back if it does worse than the default environment. With none, it waits for "envshard canary".
  steps: []
  # How long each step is watched.
  interval: 5m
  # These limit the steps to one namespace, and to a label selector such as tier=test.
  namespace: ""
  selector: ""

# A HorizontalPodAutoscaler, which takes the place of replicaCount. It needs an adapter
# that serves envshard_utilization_ratio as a metric of the pod.
autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 10
  # The percentage of the time for which the workers are to be busy.
  targetUtilization: 70

nameOverride: ""
fullnameOverride: ""

# The environment that these replicas form, and the one that has the objects with no route.
environment: prod
defaultEnvironment: prod
# Every environment must name the same one, for good. Default: the release's namespace.
leaseNamespace: ""
# How long the objects of a crashed replica wait.
leaseDuration: 10s
# How long a terminating object waits for an absent environment.
orphanGrace: 5m
# How long a failing revocation is retried before the Token is let go.
giveUpAfter: 10m
# full or partitioned.
cache: full
workers: 4

# The URLs under which OAuth2 endpoints may be called.
allowIssuers: []
# The kinds that Exports may read, each with its resource for the ClusterRole.
exportKinds:
  - {kind: Service, resource: services}
  - {kind: ConfigMap, resource: configmaps}
  # - {kind: Deployment, group: apps, resource: deployments}

extraArgs: []
# Such as OTEL_EXPORTER_OTLP_ENDPOINT, in the form of a container's env.
env: []
# For a private CA of an issuer or a collector, with SSL_CERT_DIR in env.
volumes: []
volumeMounts: []

crds:
  # They are upgraded with the release, and stay when it is uninstalled.
  # Only the default environment's release has them. Under "helm install" and "helm upgrade",
  # CRDs that something else has installed are left alone.
  install: true

serviceAccount:
  create: true
  # Default: the release's full name.
  name: ""
  annotations: {}

rbac:
  create: true

flowControl:
  # Gives Lease requests a priority level of their own, so that they do not queue
  # behind other workloads' when the API server is busy.
  enabled: true

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

health:
  port: 8081

metrics:
  enabled: true
  port: 8443
  # HTTPS, for callers that may get /metrics.
  secure: true
  # Who is given that permission, as the subjects of a ClusterRoleBinding.
  readers: []
  # - {kind: ServiceAccount, name: prometheus, namespace: monitoring}

# These two need the Prometheus Operator's CRDs.
serviceMonitor:
  enabled: false
  interval: 30s
  # A Secret in the release's namespace whose key "token" is that of one of
  # metrics.readers. Default: the chart makes an account and a Secret for this.
  tokenSecret: ""
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"

resources:
  # No CPU limit: a throttled replica can miss its Lease renewals.
  requests: {cpu: 50m, memory: 128Mi}
  limits: {memory: 512Mi}

# These meet the restricted Pod Security level.
podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

# Keep it 15 s or more above --drain-timeout, so that a replica can hand over before it is killed.
terminationGracePeriodSeconds: 60

# One with no labelSelector gets the selector of these pods.
topologySpreadConstraints:
  - {maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: ScheduleAnyway}
  - {maxSkew: 1, topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: ScheduleAnyway}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
podAnnotations: {}
podLabels: {}
