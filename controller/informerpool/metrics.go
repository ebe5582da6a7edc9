package informerpool

import (
	"context"
	"errors"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"envshard.dev/envshard/observability"
)

type metrics struct {
	informers, watches metric.Int64UpDownCounter
	errors             metric.Int64Counter
}

func newMetrics(provider metric.MeterProvider) (*metrics, error) {
	if provider == nil {
		var err error
		if provider, err = observability.DefaultMeterProvider(); err != nil {
			return nil, err
		}
	}
	meter := provider.Meter("envshard.dev/envshard/controller/informerpool")
	m := &metrics{}
	var errs [3]error
	m.informers, errs[0] = meter.Int64UpDownCounter("envshard.informer_pool.informers",
		metric.WithDescription("Informers that are running."))
	m.watches, errs[1] = meter.Int64UpDownCounter("envshard.informer_pool.watches",
		metric.WithDescription("Targets watched, summed over the objects that watch them."))
	m.errors, errs[2] = meter.Int64Counter("envshard.informer_pool.errors",
		metric.WithDescription("Failed attempts to list and watch, by reason."))
	return m, errors.Join(errs[:]...)
}

func (m *metrics) add(gauge metric.Int64UpDownCounter, s source, by int64) {
	gauge.Add(context.Background(), by, metric.WithAttributes(kindLabel(s)))
}

func (m *metrics) failed(s source, reason string) {
	m.errors.Add(context.Background(), 1, metric.WithAttributes(kindLabel(s), attribute.String("reason", reason)))
}

func kindLabel(s source) attribute.KeyValue {
	return attribute.String("kind", s.kind.GroupKind().String())
}
