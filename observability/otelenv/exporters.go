package otelenv

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"os"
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

func spanExporters(ctx context.Context) ([]sdktrace.SpanExporter, error) {
	return exporters("TRACES", func(way string) (sdktrace.SpanExporter, error) {
		switch way {
		case overGRPC:
			return otlptracegrpc.New(ctx)
		case overHTTP:
			return otlptracehttp.New(ctx)
		}
		return stdouttrace.New()
	})
}

func metricExporters(ctx context.Context) ([]sdkmetric.Exporter, error) {
	return exporters("METRICS", func(way string) (sdkmetric.Exporter, error) {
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
func exporters[E any](signal string, open func(way string) (E, error)) ([]E, error) {
	if setting("OTEL_SDK_DISABLED") == "true" {
		return nil, nil
	}
	variable := "OTEL_" + signal + "_EXPORTER"
	names := setting(variable)
	if names == "" && os.Getenv(otlpVariable(signal, "ENDPOINT")) != "" {
		names = "otlp"
	}
	var ways []string
	for name := range strings.SplitSeq(names, ",") {
		switch name = strings.TrimSpace(name); {
		case name == "", name == "none", name == "prometheus" && signal == "METRICS":
		case name == toConsole:
			ways = append(ways, toConsole)
		case name == "otlp":
			way, err := otlpProtocol(signal)
			if err != nil {
				return nil, err
			}
			ways = append(ways, way)
		default:
			return nil, fmt.Errorf("%s names the unknown exporter %q: use otlp, console or none", variable, name)
		}
	}
	slices.Sort(ways)
	var all []E
	for _, way := range slices.Compact(ways) {
		exporter, err := open(way)
		if err != nil {
			return nil, fmt.Errorf("cannot set up the %s exporter for %s: %w", way, strings.ToLower(signal), err)
		}
		all = append(all, exporter)
	}
	return all, nil
}

func otlpProtocol(signal string) (string, error) {
	variable := otlpVariable(signal, "PROTOCOL")
	protocol := cmp.Or(setting(variable), overHTTP)
	if protocol != overGRPC && protocol != overHTTP {
		return "", fmt.Errorf("%s is %q: use %s or %s", variable, protocol, overGRPC, overHTTP)
	}
	// The exporters would ignore an endpoint that is no URL, and send to localhost.
	// gRPC has targets with no host, such as dns:///collector:4317. The error does
	// not quote the endpoint, since it may hold a password.
	variable = otlpVariable(signal, "ENDPOINT")
	if endpoint := strings.TrimSpace(os.Getenv(variable)); endpoint != "" {
		if u, err := url.Parse(endpoint); err != nil || u.Host == "" && protocol == overHTTP {
			return "", fmt.Errorf("%s is not a URL: write it like http://collector:4318", variable)
		}
	}
	return protocol, nil
}

// otlpVariable returns the signal's own variable if that is set, else the common one.
func otlpVariable(signal, suffix string) string {
	if own := "OTEL_EXPORTER_OTLP_" + signal + "_" + suffix; os.Getenv(own) != "" {
		return own
	}
	return "OTEL_EXPORTER_OTLP_" + suffix
}
