package tokencache

import (
	"context"
	"errors"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"envshard.dev/envshard/observability"
)

type metrics struct {
	cache                        attribute.KeyValue
	requests, fetches, evictions metric.Int64Counter
	entries                      metric.Int64UpDownCounter
}

func newMetrics(provider metric.MeterProvider, name string) (*metrics, error) {
	if provider == nil {
		var err error
		if provider, err = observability.DefaultMeterProvider(); err != nil {
			return nil, err
		}
	}
	meter := provider.Meter("envshard.dev/envshard/controller/tokencache")
	m := &metrics{cache: attribute.String("cache", name)}
	var errs [4]error
	m.requests, errs[0] = meter.Int64Counter("envshard.token_cache.requests",
		metric.WithDescription("Requests for a token, by whether the cache had one to serve."))
	m.fetches, errs[1] = meter.Int64Counter("envshard.token_cache.fetches",
		metric.WithDescription("Calls to an issuer, by result."))
	m.evictions, errs[2] = meter.Int64Counter("envshard.token_cache.evictions",
		metric.WithDescription("Entries dropped because the cache was full or their object went."))
	m.entries, errs[3] = meter.Int64UpDownCounter("envshard.token_cache.entries",
		metric.WithDescription("Entries in the cache."))
	if err := errors.Join(errs[:]...); err != nil {
		return nil, err
	}
	m.resize(0) // so that an empty cache reads 0 and not "no data"
	return m, nil
}

func (m *metrics) requested(hit bool) {
	result := "miss"
	if hit {
		result = "hit"
	}
	m.count(m.requests, attribute.String("result", result))
}

func (m *metrics) fetched(ok bool) {
	result := "error"
	if ok {
		result = "ok"
	}
	m.count(m.fetches, attribute.String("result", result))
}

func (m *metrics) evicted(reason string) {
	m.count(m.evictions, attribute.String("reason", reason))
}

func (m *metrics) resize(by int64) {
	m.entries.Add(context.Background(), by, metric.WithAttributes(m.cache))
}

func (m *metrics) count(counter metric.Int64Counter, label attribute.KeyValue) {
	counter.Add(context.Background(), 1, metric.WithAttributes(m.cache, label))
}
