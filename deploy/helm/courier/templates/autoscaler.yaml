{{- with .Values.autoscaling }}
{{- if .enabled }}
{{- if not $.Values.metrics.enabled }}
{{- fail "autoscaling.enabled needs metrics.enabled" }}
{{- end }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ include "courier.fullname" $ }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "courier.labels" $ | nindent 4 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "courier.fullname" $ }}}
  minReplicas: {{ .minReplicas }}
  maxReplicas: {{ .maxReplicas }}
  metrics:
    - type: Pods
      pods:
        metric: {name: envshard_utilization_ratio}
        target: {type: AverageValue, averageValue: {{ mul .targetUtilization 10 }}m}
{{- end }}
{{- end }}
