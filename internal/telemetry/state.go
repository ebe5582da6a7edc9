package telemetry

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/metric"

	"envshard.dev/envshard/internal/telemetry/attr"
	"envshard.dev/envshard/internal/telemetry/war"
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
	// Ownerless counts what nobody works on, and Stuck the deletions that cannot finish, by Kind and Reason.
	Ownerless, Stuck []Count
	// Paused counts the objects that it holds and does not reconcile, by Kind and Reason.
	Paused []Count
	// Unwell counts those whose reconciles fail or hang, by Kind and Reason.
	Unwell []Count
	// Utilization is the part of the time for which the workers of its busiest controller are busy.
	Utilization float64
	// InstanceStuck says that requests wait for a controller, and none of its reconciles ends.
	InstanceStuck bool
	// Stall is why the instance has been unable to work for some time, or empty. It must be one of a few constants.
	Stall string
	// Rollout is zero unless the instance leads the default environment, and there is or was one.
	Rollout Rollout
}

// A Rollout is how far a canary has come.
type Rollout struct {
	Canary, State string
	Percent       int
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

type labelValues map[string]bool

func (seen labelValues) admit(value string) string {
	if !seen[value] && len(seen) >= maxLabelValues {
		return otherValues
	}
	seen[value] = true
	return value
}

// observe registers the metrics that are read afresh at each collection, so that
// a series goes when its last object does.
func (m *metrics) observe(meter metric.Meter, read func() State, identity *atomic.Pointer[string], detector *war.Detector) (metric.Registration, error) {
	var errs []error
	// Unlike gauges, these add up when managers share a provider.
	level := func(name, unit, help string) metric.Int64ObservableUpDownCounter {
		c, err := meter.Int64ObservableUpDownCounter(name, metric.WithUnit(unit), metric.WithDescription(help))
		errs = append(errs, err)
		return c
	}
	var (
		info         = level("envshard.instance.info", "{instance}", "1, with the identity that the instance has in logs, spans and envshard status.")
		leader       = level("envshard.leader", "{instance}", "1 if the instance leads its environment.")
		partitions   = level("envshard.partitions", "{partition}", "Partitions that the instance owns.")
		environments = level("envshard.environments", "{environment}", "1 for each environment that the instance sees as present.")
		objects      = level("envshard.objects.held", "{object}", "Objects that the instance holds.")
		ownerless    = level("envshard.objects.ownerless", "{object}", "Objects that nobody works on, by reason.")
		stuck        = level("envshard.objects.stuck", "{object}", "Objects whose deletion cannot finish, by reason.")
		paused       = level("envshard.objects.paused", "{object}", "Objects that are paused or quarantined, by reason.")
		unwell       = level("envshard.objects.unwell", "{object}", "Objects whose reconciles keep failing, have failed for good or hang, by reason.")
		blocked      = level("envshard.instance.stuck", "{instance}", "1 if requests wait for a controller that finishes no reconcile.")
		rollout      = level("envshard.rollout.percent", "{percent}", "The canary's percentage, with the state of its rollout.")
		stalled      = level("envshard.instance.stalled", "{instance}", "1 while the instance cannot work on its objects, with the reason.")
		wars         = level("envshard.wars.active", "{war}", "Objects on which our writes keep being undone.")
	)
	utilization, err := meter.Float64ObservableGauge("envshard.utilization", metric.WithUnit("1"),
		metric.WithDescription("Part of the time for which the workers of the instance's busiest controller are busy."))
	errs = append(errs, err)
	margin, err := meter.Float64ObservableGauge("envshard.lease.margin", metric.WithUnit("s"),
		metric.WithDescription("Time for which the instance may go on working without another renewal."))
	if err := errors.Join(append(errs, err)...); err != nil {
		return nil, err
	}

	return meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		// Only this series has the identity. On the others, each restart would begin them all anew.
		if id := *identity.Load(); id != "" {
			o.ObserveInt64(info, 1, m.with(attr.LabelIdentity.String(id)))
		}
		contested, rivals := labelValues{}, labelValues{}
		for _, w := range detector.Wars() {
			o.ObserveInt64(wars, 1, m.with(attr.LabelKind.String(w.Kind),
				attr.LabelField.String(contested.admit(w.Field)), attr.LabelRival.String(rivals.admit(w.Rival))))
		}
		if read == nil {
			return nil
		}
		state := read()
		one := map[bool]int64{true: 1}
		o.ObserveInt64(leader, one[state.Leader], m.with())
		o.ObserveInt64(blocked, one[state.InstanceStuck], m.with())
		if state.Stall != "" {
			o.ObserveInt64(stalled, 1, m.with(attr.LabelReason.String(state.Stall)))
		}
		o.ObserveFloat64(utilization, state.Utilization, m.with())
		o.ObserveInt64(partitions, int64(state.Partitions), m.with())
		o.ObserveFloat64(margin, max(state.LeaseMargin, 0).Seconds(), m.with())
		if r := state.Rollout; r.Canary != "" {
			o.ObserveInt64(rollout, int64(r.Percent), m.with(attr.LabelCanary.String(r.Canary), attr.LabelState.String(r.State)))
		}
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
		byReason := func(level metric.Int64Observable, counts []Count) {
			for _, c := range counts {
				o.ObserveInt64(level, int64(c.N), m.with(attr.LabelKind.String(c.Kind), attr.LabelReason.String(c.Reason)))
			}
		}
		byReason(stuck, state.Stuck)
		byReason(paused, state.Paused)
		byReason(unwell, state.Unwell)
		return nil
	}, info, stalled, leader, partitions, environments, objects, ownerless, stuck, paused, unwell, blocked, rollout, wars, margin, utilization)
}
