# An OpenTelemetry Collector for operators built on envshard. It uses only
# components of the core distribution.
#
# TRACES_ENDPOINT is the OTLP/HTTP address of Tempo, Jaeger or their like.
# METRICS_ENDPOINT is that of Prometheus (--web.enable-otlp-receiver), and is
# used only by operators that push their metrics instead of being scraped.
#
# Sample in the operator, with OTEL_TRACES_SAMPLER: its sampler keeps every
# conflict. A sampler added here should keep the spans with envshard.keep=true.

receivers:
  otlp:
    protocols:
      # In a pod, set POD_IP from status.podIP.
      grpc:
        endpoint: ${env:POD_IP:-127.0.0.1}:${env:OTLP_GRPC_PORT:-4317}
      http:
        endpoint: ${env:POD_IP:-127.0.0.1}:${env:OTLP_HTTP_PORT:-4318}

processors:
  memory_limiter:
    check_interval: 1s
    limit_mib: 400
  batch:
    timeout: 1s

exporters:
  otlp_http/traces:
    endpoint: ${env:TRACES_ENDPOINT:-http://tempo:4318}
  otlp_http/metrics:
    endpoint: ${env:METRICS_ENDPOINT:-http://prometheus:9090/api/v1/otlp}

service:
  telemetry:
    metrics:
      level: none
  pipelines:
    traces:
      receivers: [otlp]
      processors: [memory_limiter, batch]
      exporters: [otlp_http/traces]
    metrics:
      receivers: [otlp]
      processors: [memory_limiter, batch]
      exporters: [otlp_http/metrics]
