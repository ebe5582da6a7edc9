package observability

import (
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"envshard.dev/envshard/observability/internal/attr"
	"envshard.dev/envshard/observability/internal/war"
)

// State is an instance's standing at one moment.
type State struct {
	Leader     bool
	Partitions int
	// LeaseMargin is how long the instance may go on working without another renewal.
	LeaseMargin time.Duration
	// Environments are those that are present.
	Environments []string
	// Objects counts what the instance holds, by Kind.
	Objects []Count
	// Ownerless counts what nobody works on, and Stuck what cannot go on, by Kind and Reason.
	Ownerless, Stuck []Count
}

// A Count is a number of objects. Counts that agree in all but N are added up.
type Count struct {
	// Kind and Reason become labels, so Reason must be one of a few constants.
	Kind, Reason string
	// Wanted is the absent environment that ownerless objects are routed to, if that is the reason.
	Wanted string
	N      int
}

// Users write routes and rivals choose fields, so these labels get only so many values at once.
const (
	maxLabelValues = 32
	otherValues    = "(other)"
)

type metrics struct {
	operator, environment attribute.KeyValue

	writes, conflicts, problems, warsFound metric.Int64Counter
	writeTimes, operations, renewals       metric.Float64Histogram
	gauges                                 metric.Registration
}

func newMetrics(config Config, detector *war.Detector) (*metrics, error) {
	meter := config.MeterProvider.Meter(scopeName)
	var errs []error
	counter := func(name, help string) metric.Int64Counter {
		c, err := meter.Int64Counter(name, metric.WithDescription(help))
		errs = append(errs, err)
		return c
	}
	seconds := func(name, help string) metric.Float64Histogram {
		h, err := meter.Float64Histogram(name, metric.WithDescription(help), metric.WithUnit("s"),
			metric.WithExplicitBucketBoundaries(.005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30))
		errs = append(errs, err)
		return h
	}
	// Unlike gauges, these add up when managers share a provider.
	level := func(name, help string) metric.Int64ObservableUpDownCounter {
		c, err := meter.Int64ObservableUpDownCounter(name, metric.WithDescription(help))
		errs = append(errs, err)
		return c
	}
	m := &metrics{
		operator:    attr.LabelOperator.String(config.Operator),
		environment: attr.LabelEnvironment.String(config.Environment),
		writes:      counter("envshard.writes", "Writes of the operator's client, by outcome."),
		conflicts:   counter("envshard.conflicts", "Conflicts, lost claim races and fenced writes."),
		problems:    counter("envshard.problems", "Leases, tables and claims that could not be used."),
		warsFound:   counter("envshard.wars.found", "Write wars found."),
		writeTimes:  seconds("envshard.write.duration", "Time that a write took."),
		operations:  seconds("envshard.operation.duration", "Time that a claim, handover, takeover, partition move, finalization or repair took."),
		renewals:    seconds("envshard.lease.renewal.duration", "Time that a renewal of the instance's Lease took."),
	}
	var (
		leader       = level("envshard.leader", "1 if the instance leads its environment.")
		partitions   = level("envshard.partitions", "Partitions that the instance owns.")
		environments = level("envshard.environments", "1 for each environment that the instance sees as present.")
		objects      = level("envshard.objects", "Objects that the instance holds.")
		ownerless    = level("envshard.objects.ownerless", "Objects that nobody works on, by reason.")
		stuck        = level("envshard.objects.stuck", "Objects that cannot go on, by reason.")
		wars         = level("envshard.wars", "Objects on which our writes keep being undone.")
	)
	margin, err := meter.Float64ObservableGauge("envshard.lease.margin", metric.WithUnit("s"),
		metric.WithDescription("Time for which the instance may go on working without another renewal."))
	if err := errors.Join(append(errs, err)...); err != nil {
		return nil, err
	}

	m.gauges, err = meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		contested, rivals := labelValues{}, labelValues{}
		for _, w := range detector.Wars() {
			o.ObserveInt64(wars, 1, m.with(attr.LabelKind.String(w.Kind),
				attr.LabelField.String(contested.admit(w.Field)), attr.LabelRival.String(rivals.admit(w.Rival))))
		}
		if config.State == nil {
			return nil
		}
		state := config.State()
		var leads int64
		if state.Leader {
			leads = 1
		}
		o.ObserveInt64(leader, leads, m.with())
		o.ObserveInt64(partitions, int64(state.Partitions), m.with())
		o.ObserveFloat64(margin, max(state.LeaseMargin, 0).Seconds(), m.with())
		for _, name := range state.Environments {
			o.ObserveInt64(environments, 1, m.with(attr.LabelPresent.String(name)))
		}
		for _, c := range state.Objects {
			o.ObserveInt64(objects, int64(c.N), m.with(attr.LabelKind.String(c.Kind)))
		}
		wanted := labelValues{}
		for _, c := range state.Ownerless {
			o.ObserveInt64(ownerless, int64(c.N), m.with(attr.LabelKind.String(c.Kind),
				attr.LabelReason.String(c.Reason), attr.LabelWanted.String(wanted.admit(c.Wanted))))
		}
		for _, c := range state.Stuck {
			o.ObserveInt64(stuck, int64(c.N), m.with(attr.LabelKind.String(c.Kind), attr.LabelReason.String(c.Reason)))
		}
		return nil
	}, leader, partitions, environments, objects, ownerless, stuck, wars, margin)
	return m, err
}

func (m *metrics) with(labels ...attribute.KeyValue) metric.MeasurementOption {
	return metric.WithAttributeSet(attribute.NewSet(append(labels, m.operator, m.environment)...))
}

type labelValues map[string]bool

func (seen labelValues) admit(value string) string {
	if !seen[value] && len(seen) >= maxLabelValues {
		return otherValues
	}
	seen[value] = true
	return value
}

func result(err error) attribute.KeyValue {
	if err != nil {
		return attr.LabelResult.String("error")
	}
	return attr.LabelResult.String("ok")
}
