package driver

import (
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"envshard.dev/envshard/controller/internal/readiness"
	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/rollout"
)

// This file is an instance's part in a rollout: it looks at its objects for the leader
// that judges the canary.

// A progress is how an object has fared since the instance got it.
type progress struct {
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
func (p *progress) begin(object metav1.Object) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.tried && p.running == 0 {
		p.firstGeneration = object.GetGeneration()
	}
	p.running++
	p.lostReady(object)
}

func (p *progress) end(controller int, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.running, p.tried, p.failed = p.running-1, true, p.failed&^(1<<controller)
	if err != nil {
		p.failed |= 1 << controller
	}
}

// lostReady notes a copy, and reports whether its generation was Ready before and is not
// now. An edit or a deletion makes a new generation, which may well take time to be Ready.
func (p *progress) lostReady(object metav1.Object) bool {
	if readiness.Ready(object) {
		p.wasReady, p.readyGeneration = true, object.GetGeneration()
		return false
	}
	return p.wasReady && p.readyGeneration == object.GetGeneration() && object.GetDeletionTimestamp() == nil
}

// A surveyed is one object of the instance's partitions.
type surveyed struct {
	decision.Object
	// progress is nil unless the instance has the object.
	progress *progress
	// refused says that the API server does not store the instance's patches to it.
	refused bool
}

// Survey returns the zero Survey unless the instance's environment takes part in a rollout.
func (in *Instance) Survey() rollout.Survey {
	view, now := in.deps.Member.View(), in.deps.Clock()
	canary, version := view.Rollout()
	if !canary.Active() || (!view.IsDefault() && canary.Environment != in.deps.Config.Environment) {
		return rollout.Survey{}
	}
	s, nextStep := rollout.Survey{Of: version, Partitions: view.Partitions().Len()}, view.AtPercent(canary.Next())
	for _, o := range in.objectsToSurvey(view) {
		// A pause that holds up the whole rollout is over before any object moves. Under any other, the
		// canary would not reconcile the object, and its failures elsewhere would use up the excuse.
		_, ownPause := o.Keys.PauseOf(o.Meta, in.deps.Config.Environment)
		paused := in.pauseReason(o.Meta) != ""
		movesPaused := paused && (ownPause || !view.Paused(canary.Plan.Namespace))
		tried, failed := false, false
		if o.progress != nil && paused {
			tried, failed = o.progress.count(&rollout.Survey{}, o.Meta, canary) // It is in no figure meanwhile.
		} else if o.progress != nil {
			tried, failed = o.progress.count(&s, o.Meta, canary)
		}
		claim, _ := format.ParseReference(o.Meta.GetAnnotations()[o.Keys.Claim])
		switch due := view.Resolve(o.Object, now).Source == decision.FromCanary; {
		case !view.IsDefault(), claim.Environment == canary.Environment:
		case due && (o.refused || decision.Decide(o.Object, view, now).Reserved):
			// Admission keeps its claim from changing, so it must not hold up a step.
		case due && (o.progress != nil || claim.Environment == in.deps.Config.Environment):
			s.Leaving++
		case due:
			s.Unclaimed++
		case movesPaused, nextStep.Resolve(o.Object, now).Source != decision.FromCanary:
		case failed:
			s.NextFailing++
		case !tried:
			s.NextUntried++
		}
	}
	return s
}

// count adds an object to the figures that both environments report.
func (p *progress) count(s *rollout.Survey, object metav1.Object, canary rollout.Canary) (tried, failed bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	// An object that others keep from being deleted may never get a call.
	tried, failed = p.tried || object.GetDeletionTimestamp() != nil, p.failed != 0
	if p.running > 0 || !tried {
		s.Unfinished++
	}
	// Many reconcilers set Ready to Unknown as they begin.
	if p.lostReady(object) && p.running == 0 {
		s.LostReady++
	}
	if failed && (object.GetGeneration() != p.firstGeneration || object.GetCreationTimestamp().After(canary.Began)) {
		s.FailingEdited++
	}
	return tried, failed
}

// objectsToSurvey only collects them, so that the drivers' locks are soon free again.
func (in *Instance) objectsToSurvey(view *decision.View) (objects []surveyed) {
	for _, d := range in.registry.drivers.All() {
		d.mu.Lock()
		for key, e := range d.entries {
			if e.Cached() == nil || !e.Wanted() || !view.Partitions().Has(e.Partition) {
				continue
			}
			o := surveyed{Object: decision.Object{Meta: e.Cached(), Kind: d.rules.GroupKind, Partition: e.Partition, Keys: &in.deps.Config.Profile.Keys}}
			if o.NamespaceRoute, _ = in.routes.Cached(key.Namespace); e.held != nil {
				o.progress = &e.held.progress
			}
			if problem := e.Problem(); problem != nil {
				o.refused = problem.Reason == decision.WriteRefused
			}
			objects = append(objects, o)
		}
		d.mu.Unlock()
	}
	return objects
}
