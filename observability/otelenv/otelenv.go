// Package otelenv sets up OpenTelemetry from the standard OTEL_* variables.
//
// It exports nothing unless asked: a signal is sent only if OTEL_TRACES_EXPORTER or
// OTEL_METRICS_EXPORTER names an exporter, or an OTLP endpoint is set. Metrics
// appear on controller-runtime's /metrics in any case. It sets no global provider.
//
// A program that sets up OpenTelemetry by itself has no use for this package.
package otelenv

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"
	"k8s.io/apimachinery/pkg/util/uuid"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"envshard.dev/envshard/internal/telemetry/attr"
	"envshard.dev/envshard/internal/telemetry/served"
	"envshard.dev/envshard/observability"
)

// flushTimeout leaves most of a pod's grace period to the work that is draining.
const flushTimeout = 2 * time.Second

// Service describes the program. OTEL_SERVICE_NAME and OTEL_RESOURCE_ATTRIBUTES override it.
type Service struct{ Name, Version, Environment string }

// Providers are what package controller's Options ask for.
type Providers struct {
	TracerProvider trace.TracerProvider
	MeterProvider  metric.MeterProvider

	shutdowns []func(context.Context) error
}

// Setup reads the environment. It does not wait for a collector. Call it once in a process.
// A value that it cannot use is ignored, and logged to the logger of ctx or else controller-runtime's.
func Setup(ctx context.Context, service Service) (*Providers, error) {
	p := &Providers{TracerProvider: noop.NewTracerProvider()}
	if err := p.setUp(ctx, service); err != nil {
		return nil, errors.Join(err, p.Shutdown())
	}
	return p, nil
}

func (p *Providers) setUp(ctx context.Context, service Service) error {
	env := &environment{log: log.FromContext(ctx)}
	spans, err := spanExporters(ctx, env)
	if err != nil {
		return err
	}
	readings, err := metricExporters(ctx, env)
	if err != nil {
		return err
	}
	var res *resource.Resource
	if len(spans)+len(readings) > 0 {
		res = describe(ctx, env, service)
	}

	if len(spans) > 0 {
		options := []sdktrace.TracerProviderOption{sdktrace.WithResource(res), sdktrace.WithSampler(observability.Sampler(chooseSampler(env)))}
		for _, exporter := range spans {
			// A batcher drops spans when its queue is full, so a dead collector blocks nobody.
			options = append(options, sdktrace.WithBatcher(exporter))
		}
		provider := sdktrace.NewTracerProvider(options...)
		p.TracerProvider, p.shutdowns = provider, append(p.shutdowns, provider.Shutdown)
	}

	if len(readings) == 0 {
		p.MeterProvider, err = observability.DefaultMeterProvider()
		return err
	}
	scraped, err := served.NewReader()
	if err != nil {
		return err
	}
	options := []sdkmetric.Option{sdkmetric.WithResource(res), sdkmetric.WithReader(scraped)}
	for _, exporter := range readings {
		options = append(options, sdkmetric.WithReader(sdkmetric.NewPeriodicReader(exporter)))
	}
	provider := sdkmetric.NewMeterProvider(options...)
	p.MeterProvider, p.shutdowns = provider, append(p.shutdowns, provider.Shutdown)
	return nil
}

// Shutdown sends what is still buffered, and gives up after two seconds. Its
// error means that telemetry was lost, which is worth a log line and no more.
func (p *Providers) Shutdown() error {
	ctx, cancel := context.WithTimeout(context.Background(), flushTimeout)
	defer cancel()
	return p.shutdown(ctx)
}

func (p *Providers) shutdown(ctx context.Context) error {
	results := make(chan error, len(p.shutdowns))
	for _, shutdown := range p.shutdowns {
		go func() { results <- shutdown(ctx) }()
	}
	var err error
	for range p.shutdowns {
		select {
		case result := <-results:
			err = errors.Join(err, result)
		case <-ctx.Done():
			// The console exporter ignores its context when nobody reads its pipe.
			return fmt.Errorf("cannot flush telemetry in %s; check that the collector is reachable: %w", flushTimeout, ctx.Err())
		}
	}
	return err
}

func describe(ctx context.Context, env *environment, service Service) *resource.Resource {
	// Without an id of its own, each replica's metrics would overwrite the others'.
	defaults := []attribute.KeyValue{attribute.String("service.instance.id", string(uuid.NewUUID()))}
	for key, value := range map[attribute.Key]string{
		"service.name": service.Name, "service.version": service.Version, attr.Environment: service.Environment,
	} {
		if value != "" {
			defaults = append(defaults, key.String(value))
		}
	}
	res, err := resource.New(ctx, resource.WithAttributes(defaults...), resource.WithTelemetrySDK(), resource.WithFromEnv())
	if err != nil {
		env.ignore("OTEL_RESOURCE_ATTRIBUTES", "a part of it cannot be read: write it as key=value,key=value")
	}
	return res
}
