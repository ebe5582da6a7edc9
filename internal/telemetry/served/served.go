// Package served puts OpenTelemetry metrics on controller-runtime's /metrics.
package served

import (
	"errors"
	"fmt"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/otlptranslator"
	exporter "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/metric"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
)

// NewReader returns a reader that controller-runtime's registry collects from.
func NewReader() (sdkmetric.Reader, error) {
	reader, err := exporter.New(
		exporter.WithRegisterer(metrics.Registry),
		// The dashboard and the alerts depend on these names, whatever the exporter's default becomes.
		exporter.WithTranslationStrategy(otlptranslator.UnderscoreEscapingWithSuffixes),
		exporter.WithoutScopeInfo(),
		// The program may serve a target_info of its own, and a duplicate fails the whole scrape.
		exporter.WithoutTargetInfo(),
	)
	if err != nil {
		return nil, fmt.Errorf("cannot serve metrics from controller-runtime's registry: %w", err)
	}
	return reader, nil
}

// Provider returns the one provider that the whole process shares. With one for
// each manager, two managers would serve the same series, which fails the scrape.
func Provider() (metric.MeterProvider, error) {
	mine := &anchor{provider: sync.OnceValues(newProvider)}
	err := metrics.Registry.Register(mine)
	if err == nil {
		return mine.provider()
	}
	if taken, ok := errors.AsType[prometheus.AlreadyRegisteredError](err); ok {
		if first, ok := taken.ExistingCollector.(*anchor); ok {
			return first.provider()
		}
	}
	return nil, fmt.Errorf("cannot serve metrics from controller-runtime's registry: %w", err)
}

func newProvider() (metric.MeterProvider, error) {
	reader, err := NewReader()
	if err != nil {
		return nil, err
	}
	return sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)), nil
}

// anchor keeps the provider in the registry it belongs to. It serves nothing itself.
type anchor struct {
	provider func() (metric.MeterProvider, error)
}

func (*anchor) Describe(descs chan<- *prometheus.Desc) {
	descs <- prometheus.NewDesc("envshard_provider", "Marks the registry as having envshard's provider.", nil, nil)
}

func (*anchor) Collect(chan<- prometheus.Metric) {}
