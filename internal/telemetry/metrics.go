package telemetry

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"envshard.dev/envshard/internal/telemetry/attr"
	"envshard.dev/envshard/internal/telemetry/war"
)

type metrics struct {
	operator, environment attribute.KeyValue

	writes, conflicts, unusable, warsFound metric.Int64Counter
	writeTimes, operations, renewals       metric.Float64Histogram
	gauges                                 metric.Registration

	// writeLabels maps a writeSeries to its *writeOptions.
	writeLabels sync.Map
}

func newMetrics(config Config, identity *atomic.Pointer[string], detector *war.Detector) (*metrics, error) {
	meter := config.MeterProvider.Meter(scopeName)
	var errs []error
	counter := func(name, unit, help string) metric.Int64Counter {
		c, err := meter.Int64Counter(name, metric.WithUnit(unit), metric.WithDescription(help))
		errs = append(errs, err)
		return c
	}
	seconds := func(name, help string) metric.Float64Histogram {
		h, err := meter.Float64Histogram(name, metric.WithUnit("s"), metric.WithDescription(help),
			metric.WithExplicitBucketBoundaries(.005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30))
		errs = append(errs, err)
		return h
	}
	m := &metrics{
		operator:    attr.LabelOperator.String(config.Operator),
		environment: attr.LabelEnvironment.String(config.Environment),
		writes:      counter("envshard.writes", "{write}", "Writes of the operator's client, by outcome."),
		conflicts:   counter("envshard.conflicts", "{conflict}", "Conflicts, lost claim races and fenced writes."),
		unusable:    counter("envshard.unusable_records", "{record}", "Leases and claims that could not be used."),
		warsFound:   counter("envshard.wars.found", "{war}", "Write wars found."),
		writeTimes:  seconds("envshard.write.duration", "Time that a write took."),
		operations:  seconds("envshard.operation.duration", "Time that a claim, handover, takeover, partition move, finalization or repair took."),
		renewals:    seconds("envshard.lease.renewal.duration", "Time that a renewal of the instance's Lease took."),
	}
	err := errors.Join(errs...)
	if err == nil {
		m.gauges, err = m.observe(meter, config.State, identity, detector)
	}
	return m, err
}

func (m *metrics) with(labels ...attribute.KeyValue) metric.MeasurementOption {
	return metric.WithAttributeSet(attribute.NewSet(append(labels, m.operator, m.environment)...))
}

type writeSeries struct {
	verb, resource string
	outcome        outcome
}

// writeOptions are built once for each series: that costs more than measuring does.
type writeOptions struct {
	count []metric.AddOption
	time  []metric.RecordOption
}

func (m *metrics) wrote(ctx context.Context, series writeSeries, took time.Duration) {
	known, ok := m.writeLabels.Load(series)
	if !ok {
		verb := attr.LabelVerb.String(series.verb)
		known, _ = m.writeLabels.LoadOrStore(series, &writeOptions{
			count: []metric.AddOption{m.with(verb, attr.LabelResource.String(series.resource), attr.LabelOutcome.String(string(series.outcome)))},
			time:  []metric.RecordOption{m.with(verb)},
		})
	}
	options := known.(*writeOptions)
	m.writes.Add(ctx, 1, options.count...)
	m.writeTimes.Record(ctx, took.Seconds(), options.time...)
}

func result(err error) attribute.KeyValue {
	if err != nil {
		return attr.LabelResult.String("error")
	}
	return attr.LabelResult.String("ok")
}
