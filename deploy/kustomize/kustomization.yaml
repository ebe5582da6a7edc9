# courier as the Helm chart installs it by default. Set the image in an overlay.
# The namespace is also in courier's arguments and in the FlowSchema, where
# kustomize cannot change it: for another one, render the chart.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - ../crds
  - courier.yaml
