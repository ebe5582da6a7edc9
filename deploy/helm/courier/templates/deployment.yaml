{{- define "courier.deployment" -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "courier.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "courier.labels" . | nindent 4 }}
spec:
  {{- if not (.Values.autoscaling).enabled }}
  replicas: {{ .Values.replicaCount }}
  {{- end }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "courier.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "courier.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "courier.serviceAccountName" . }}
      terminationGracePeriodSeconds: {{ .Values.terminationGracePeriodSeconds }}
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      containers:
        - name: courier
          image: {{ include "courier.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - --environment={{ .Values.environment }}
            - --default-environment={{ .Values.defaultEnvironment }}
            - --lease-namespace={{ include "courier.leaseNamespace" . }}
            - --lease-duration={{ .Values.leaseDuration }}
            - --orphan-grace={{ .Values.orphanGrace }}
            - --give-up-after={{ .Values.giveUpAfter }}
            - --cache={{ .Values.cache }}
            - --workers={{ .Values.workers }}
            - {{ printf "--export-kinds=%s" (include "courier.exportKinds" .) | toYaml }}
            {{- range .Values.allowIssuers }}
            - {{ printf "--allow-issuer=%s" . | quote }}
            {{- end }}
            - --health-probe-bind-address=:{{ .Values.health.port }}
            {{- if .Values.metrics.enabled }}
            - --metrics-bind-address=:{{ .Values.metrics.port }}
            - --metrics-secure={{ .Values.metrics.secure }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - {name: health, containerPort: {{ .Values.health.port }}}
            {{- if .Values.metrics.enabled }}
            - {name: metrics, containerPort: {{ .Values.metrics.port }}}
            {{- end }}
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            initialDelaySeconds: 30
            periodSeconds: 20
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 5
            timeoutSeconds: 3
          {{- range $field := list "env" "volumeMounts" "resources" "securityContext" }}
          {{- with index $.Values $field }}
          {{ $field }}:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- end }}
      {{- with .Values.topologySpreadConstraints }}
      topologySpreadConstraints:
        {{- $selector := dict "matchLabels" (include "courier.selectorLabels" $ | fromYaml) }}
        {{- range . }}
        {{- list (set (deepCopy .) "labelSelector" (.labelSelector | default $selector)) | toYaml | nindent 8 }}
        {{- end }}
      {{- end }}
      {{- range $field := list "imagePullSecrets" "volumes" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- with index $.Values $field }}
      {{ $field }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
{{- end }}
{{- include "courier.deployment" . }}
