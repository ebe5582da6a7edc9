fullnameOverride: tokens
image: {repository: registry.example.com/courier, tag: v1.2.3}
imagePullSecrets: [{name: registry}]
environment: staging
leaseNamespace: leases
allowIssuers: [https://login.example.com/oauth]
exportKinds:
  - {kind: Service, resource: services}
  - {kind: Deployment, group: apps, resource: deployments}
extraArgs: [--zap-log-level=debug]
env: [{name: SSL_CERT_DIR, value: /ca}]
volumes: [{name: ca, configMap: {name: ca}}]
volumeMounts: [{name: ca, mountPath: /ca}]
serviceAccount: {create: false, name: existing}
metrics: {enabled: false}
nodeSelector: {pool: system}
tolerations: [{operator: Exists}]
affinity:
  podAntiAffinity:
    requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname}]
priorityClassName: critical
podAnnotations: {team: platform}
podLabels: {team: platform}
