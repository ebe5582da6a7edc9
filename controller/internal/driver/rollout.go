package driver

import (
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"envshard.dev/envshard/controller/internal/readiness"
	"envshard.dev/envshard/internal/rollout"
	"envshard.dev/envshard/internal/telemetry"
	"envshard.dev/envshard/sharding"
)

// This file is an instance's part in a rollout: it looks at its objects for the leader
// that judges the canary, and as that leader it tells people the outcome.

// The reasons of the Events on the canary's Lease.
const (
	reasonRolloutStep      = "RolloutStep"
	reasonRolloutCompleted = "RolloutCompleted"
	reasonRolledBack       = "RolledBack"
	reasonRolloutEnded     = "RolloutEnded"
)

// A track is how an object has fared since the instance got it.
type track struct {
	mu sync.Mutex
	// firstGeneration is the one that the first call saw. readyGeneration is the last
	// that was seen Ready, and counts only if wasReady.
	firstGeneration, readyGeneration int64
	// failed has a bit for each controller whose last call failed.
	failed  uint64
	running int16
	// tried says that a call has ended.
	tried, wasReady bool
}

// begin is called before the author's code, which may be what makes the object unready.
func (t *track) begin(object metav1.Object) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.tried && t.running == 0 {
		t.firstGeneration = object.GetGeneration()
	}
	t.running++
	t.lostReady(object)
}

func (t *track) end(controller int, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.running, t.tried, t.failed = t.running-1, true, t.failed&^(1<<controller)
	if err != nil {
		t.failed |= 1 << controller
	}
}

// lostReady notes a copy, and reports whether its generation was Ready before and is not
// now. An edit or a deletion makes a new generation, which may well take time to be Ready.
func (t *track) lostReady(object metav1.Object) bool {
	if readiness.Ready(object) {
		t.wasReady, t.readyGeneration = true, object.GetGeneration()
		return false
	}
	return t.wasReady && t.readyGeneration == object.GetGeneration() && object.GetDeletionTimestamp() == nil
}

// A surveyed is one object of the instance's partitions.
type surveyed struct {
	sharding.Object
	// track is nil unless the instance has the object.
	track *track
	// refused says that the API server does not store the instance's patches to it.
	refused bool
}

// survey returns the zero Survey unless the instance's environment takes part in a rollout.
func (in *Instance) survey() rollout.Survey {
	view, now := in.Member.View(), in.Clock()
	canary, version := view.Rollout()
	if !canary.Active() || (!view.IsDefault() && canary.Environment != in.Config.Environment) {
		return rollout.Survey{}
	}
	s, nextStep := rollout.Survey{Of: version, Partitions: view.Partitions().Len()}, view.AtPercent(canary.Next())
	for _, o := range in.objectsToSurvey(view) {
		paused := in.pauseReason(o.Meta) != ""
		tried, failed := false, false
		if o.track != nil && !paused {
			tried, failed = o.track.count(&s, o.Meta, canary)
		}
		claim, _ := sharding.ParseReference(o.Meta.GetAnnotations()[o.Keys.Claim])
		switch due := view.Resolve(o.Object, now).Source == sharding.FromCanary; {
		case !view.IsDefault(), claim.Environment == canary.Environment:
		case due && (o.refused || sharding.Decide(o.Object, view, now).Reserved):
			// Admission keeps its claim from changing, so it must not hold up a step.
		case due && (o.track != nil || claim.Environment == in.Config.Environment):
			s.Leaving++
		case due:
			s.Unclaimed++
		case paused, nextStep.Resolve(o.Object, now).Source != sharding.FromCanary:
		case failed:
			s.NextFailing++
		case !tried:
			s.NextUntried++
		}
	}
	return s
}

// count adds an object to the figures that both environments report.
func (t *track) count(s *rollout.Survey, object metav1.Object, canary rollout.Canary) (tried, failed bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	// An object that others keep from being deleted may never get a call.
	tried, failed = t.tried || object.GetDeletionTimestamp() != nil, t.failed != 0
	if t.running > 0 || !tried {
		s.Unfinished++
	}
	// Many reconcilers set Ready to Unknown as they begin.
	if t.lostReady(object) && t.running == 0 {
		s.LostReady++
	}
	if failed && (object.GetGeneration() != t.firstGeneration || object.GetCreationTimestamp().After(canary.Began)) {
		s.FailingEdited++
	}
	return tried, failed
}

// objectsToSurvey only collects them, so that the drivers' locks are soon free again.
func (in *Instance) objectsToSurvey(view *sharding.View) (objects []surveyed) {
	for _, d := range in.drivers.all() {
		d.mu.Lock()
		for key, e := range d.entries {
			if e.Cached() == nil || !e.Wanted() || !view.Partitions().Has(e.Partition) {
				continue
			}
			o := surveyed{Object: sharding.Object{Meta: e.Cached(), Kind: d.rules.GroupKind, Partition: e.Partition, Keys: &in.Config.Profile.Keys}}
			if o.NamespaceRoute, _ = in.Routes.Cached(key.Namespace); e.held != nil {
				o.track = &e.held.track
			}
			if problem := e.Problem(); problem != nil {
				o.refused = problem.Reason == sharding.WriteRefused
			}
			objects = append(objects, o)
		}
		d.mu.Unlock()
	}
	return objects
}

// RolloutEvents returns a function that takes each new view. While the instance leads the default
// environment, it raises an Event for each change of the rollout, whoever has made that.
func (r *Reporter) RolloutEvents() func(*sharding.View) {
	var last rollout.Canary
	return func(view *sharding.View) {
		c, _ := view.Rollout()
		changed := c.Number != last.Number || c.State != last.State || c.Percent != last.Percent
		acknowledged := last.State == rollout.RolledBack && c.State == rollout.Ended
		if last = c; !changed || acknowledged || !view.Leader() || !view.IsDefault() {
			return
		}
		eventType, reason := corev1.EventTypeNormal, ""
		switch c.State {
		case rollout.Trying:
			reason = reasonRolloutStep
		case rollout.Completed:
			reason = reasonRolloutCompleted
		case rollout.RolledBack:
			eventType, reason = corev1.EventTypeWarning, reasonRolledBack
		case rollout.Ended:
			reason = reasonRolloutEnded
		default:
			return
		}
		lease := telemetry.Object{APIVersion: "coordination.k8s.io/v1", Kind: "Lease", Namespace: r.Config.LeaseNamespace, Name: r.Config.Operator + ".canary.envshard.dev"}
		r.Events.Eventf(reference(lease), eventType, reason, "The canary %.900s.", c.Describe())
	}
}

// rolloutState is zero but in the default environment's leader, so that one instance reports it.
func rolloutState(view *sharding.View) telemetry.Rollout {
	if c, _ := view.Rollout(); view.Leader() && view.IsDefault() && c.State != "" {
		return telemetry.Rollout{Canary: c.Environment, State: string(c.State), Percent: c.Percent}
	}
	return telemetry.Rollout{}
}
