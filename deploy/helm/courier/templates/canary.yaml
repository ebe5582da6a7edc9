{{- if or ((.Values.canary).image).tag ((.Values.canary).image).digest }}
{{- $canary := .Values.canary }}
{{- $environment := $canary.environment | default "next" }}
{{- if has (lower $environment) (list (lower .Values.environment) (lower .Values.defaultEnvironment)) }}
{{- fail "canary.environment must differ from environment and defaultEnvironment" }}
{{- end }}
{{- /* Its pods have another name label, so that the first Deployment's selectors do not match them. */}}
{{- $values := mergeOverwrite (deepCopy .Values) (dict
  "nameOverride" (printf "%s-canary" (include "courier.name" . | trunc 56 | trimSuffix "-"))
  "fullnameOverride" (printf "%s-canary" (include "courier.fullname" . | trunc 48 | trimSuffix "-"))
  "environment" $environment) }}
{{- $_ := set $values "replicaCount" (dig "replicaCount" 1 $canary) }}
{{- $_ := set $values "autoscaling" dict }}
{{- $_ := set $values "image" (dict "repository" .Values.image.repository "pullPolicy" .Values.image.pullPolicy "tag" $canary.image.tag "digest" $canary.image.digest) }}
{{- $_ := set $values "serviceAccount" (dict "name" (include "courier.serviceAccountName" .)) }}
{{- with $canary.steps }}
{{- $last := 0 }}
{{- range . }}
{{- if le (int .) $last }}{{ fail "canary.steps must rise, as in [1, 10, 50, 100]" }}{{ end }}
{{- $last = int . }}
{{- end }}
{{- $plan := list (printf "--canary-steps=%s" (join "," .)) }}
{{- range $name := list "interval" "namespace" "selector" }}
{{- with index $canary $name }}{{ $plan = append $plan (printf "--canary-%s=%s" $name .) }}{{ end }}
{{- end }}
{{- $_ := set $values "extraArgs" (concat ($values.extraArgs | default list) $plan) }}
{{- else }}
{{- if or $canary.namespace $canary.selector }}{{ fail "canary.namespace and canary.selector need canary.steps" }}{{ end }}
{{- end }}
{{- $root := dict "Values" $values "Release" .Release "Chart" .Chart }}
{{- include "courier.deployment" $root }}
{{- if .Values.metrics.enabled }}
---
# It has the first Service's labels, by which the ServiceMonitor finds it.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "courier.fullname" $root }}-metrics
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "courier.labels" . | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "courier.selectorLabels" $root | nindent 4 }}
  ports:
    - {name: metrics, port: {{ .Values.metrics.port }}, targetPort: metrics}
{{- end }}
{{- end }}
