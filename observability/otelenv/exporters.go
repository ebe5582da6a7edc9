package otelenv

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetricgrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetrichttp"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/exporters/stdout/stdoutmetric"
	"go.opentelemetry.io/otel/exporters/stdout/stdouttrace"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
)

// The ways out. Each exporter reads its own endpoint, headers, timeout and certificates.
const (
	overGRPC  = "grpc"
	overHTTP  = "http/protobuf"
	toConsole = "console"
)

func spanExporters(ctx context.Context, env *environment) ([]sdktrace.SpanExporter, error) {
	return exporters(env, "TRACES", func(way string) (sdktrace.SpanExporter, error) {
		switch way {
		case overGRPC:
			return otlptracegrpc.New(ctx)
		case overHTTP:
			return otlptracehttp.New(ctx)
		}
		return stdouttrace.New()
	})
}

func metricExporters(ctx context.Context, env *environment) ([]sdkmetric.Exporter, error) {
	return exporters(env, "METRICS", func(way string) (sdkmetric.Exporter, error) {
		switch way {
		case overGRPC:
			return otlpmetricgrpc.New(ctx)
		case overHTTP:
			return otlpmetrichttp.New(ctx)
		}
		return stdoutmetric.New()
	})
}

// exporters makes those that the environment asks for, for TRACES or METRICS.
//
// OpenTelemetry's autoexport is not used. Its version 0.73 takes no list and no capitals,
// fails on an unknown value, exports when nothing is set, and opens a port for "prometheus".
// Version 0.65, which fits the versions in go.mod, would link seven more modules, five of them for logs.
func exporters[E any](env *environment, signal string, open func(way string) (E, error)) ([]E, error) {
	if env.oneOf("OTEL_SDK_DISABLED", "true", "false") == "true" {
		return nil, nil
	}
	variable, known := "OTEL_"+signal+"_EXPORTER", []string{"otlp", toConsole, "none"}
	if signal == "METRICS" {
		known = append(known, "prometheus") // They are served in any case.
	}
	var names, ways []string
	for name := range strings.SplitSeq(setting(variable), ",") {
		if name = env.check(variable, strings.TrimSpace(name), known); name != "" {
			names = append(names, name)
		}
	}
	if slices.Contains(names, toConsole) {
		ways = append(ways, toConsole)
	}
	if endpoint := endpointVariable(signal); slices.Contains(names, "otlp") || (names == nil && setting(endpoint) != "") {
		protocol := cmp.Or(env.oneOf("OTEL_EXPORTER_OTLP_"+signal+"_PROTOCOL", overGRPC, overHTTP), env.oneOf("OTEL_EXPORTER_OTLP_PROTOCOL", overGRPC, overHTTP), overHTTP)
		if usable(setting(endpoint), protocol) {
			ways = append(ways, protocol)
		} else {
			// The exporters would send to localhost instead.
			env.ignore(endpoint, "it is not a URL, so nothing is sent by OTLP: write it like http://collector:4318")
		}
	}
	var all []E
	for _, way := range ways {
		exporter, err := open(way)
		if err != nil {
			return nil, fmt.Errorf("cannot set up the %s exporter for %s: %w", way, strings.ToLower(signal), err)
		}
		all = append(all, exporter)
	}
	return all, nil
}

// usable allows for gRPC's targets with no host, such as dns:///collector:4317.
func usable(endpoint, protocol string) bool {
	u, err := url.Parse(endpoint)
	return endpoint == "" || (err == nil && (u.Host != "" || protocol == overGRPC))
}

// endpointVariable returns the signal's own variable if that is set, else the common one.
func endpointVariable(signal string) string {
	if own := "OTEL_EXPORTER_OTLP_" + signal + "_ENDPOINT"; setting(own) != "" {
		return own
	}
	return "OTEL_EXPORTER_OTLP_ENDPOINT"
}
