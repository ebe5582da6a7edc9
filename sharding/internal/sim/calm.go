package sim

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"envshard.dev/envshard/sharding"
)

const (
	// quiet is for how long nothing may be written before the world is at rest.
	quiet = 3 * leaseDuration / 2
	// patience covers the slowest way to rest: a write in doubt, a rejoin, a
	// flapping environment's delay, the orphan grace and an unknown term.
	patience = 10 * leaseDuration
)

// calm lets the faults run out, and then judges by G4 and by G2's quiet. It
// works out where objects belong from the truth, and not from any view.
func (w *world) calm() {
	w.busy, w.jitter, w.work = false, false, 50*time.Millisecond
	for w.now < w.faultsEnd && w.Violation == nil {
		w.wait(w.faultsEnd - w.now)
	}
	w.logf("the faults are over")
	began := w.now
	for w.Violation == nil {
		w.wait(max(time.Second, max(began, w.server.wroteAt)+quiet-w.now))
		resting, unrest := w.now-w.server.wroteAt >= quiet, ""
		if resting {
			if unrest = w.unrest(); unrest == "" {
				return
			}
		}
		switch {
		case w.now-began < patience+quiet:
		case resting:
			w.violate("G4", "%s", unrest)
		default:
			w.violate("G2", "the writes go on although nothing changes")
		}
	}
}

// unrest describes something that is not as it must end up, or returns "".
func (w *world) unrest() string {
	for _, p := range w.processes {
		switch {
		case p.dead || p.standingBy:
		case p.stopping:
			return p.name + " was told to stop, and has not"
		case p.view.Ready() != nil:
			return fmt.Sprintf("%s is not ready: %v", p.name, p.view.Ready())
		case !p.keeper:
			if share, fair := p.view.Partitions().Len(), p.fairShare(); share != fair && (fair == 0 || share != fair+1) {
				return fmt.Sprintf("%s has %d partitions, and its share is %d", p.name, share, fair)
			}
		}
	}
	for _, o := range w.server.objects {
		if o != nil {
			if unrest := w.misplaced(o); unrest != "" {
				return unrest
			}
		}
	}
	return ""
}

// fairShare is nothing for as long as a peer that partitions in another way has any.
func (p *process) fairShare() int {
	alike := 0
	for _, peer := range p.staff(p.environment) {
		if peer.byNamespace == p.byNamespace {
			alike++
		} else if peer.view.Partitions().Len() > 0 {
			return 0
		}
	}
	return 256 / alike
}

func (w *world) misplaced(o *object) string {
	environment, readable := w.destination(o)
	owner := w.owner(o)
	staffed := len(w.staff(environment)) > 0
	switch {
	case !staffed && owner != nil:
		return fmt.Sprintf("%s belongs to %q, and %s has it", o.Name, environment, owner.name)
	case !staffed || !readable:
		if reporter := w.staff(defaultEnvironment); len(reporter) > 0 && !w.reported(o) {
			return fmt.Sprintf("%s cannot be served as its route asks, and nobody reports it", o.Name)
		}
		return ""
	case owner == nil || owner.environment != environment:
		return fmt.Sprintf("%s is routed to %s and has no owner there: %v %v", o.Name, environment, o.Annotations, o.Labels)
	case o.DeletionTimestamp != nil && slices.ContainsFunc(o.Finalizers, w.keys.OwnsFinalizer):
		return fmt.Sprintf("%s is terminating, and %s does not clean up", o.Name, owner.name)
	case o.DeletionTimestamp == nil && (o.observed != o.Generation || !slices.Contains(o.Finalizers, w.keys.Finalizer)):
		return fmt.Sprintf("%s has %s, and has not reconciled its last change", owner.name, o.Name)
	default:
		return ""
	}
}

// destination resolves an object's route by the rules of the manual.
func (w *world) destination(o *object) (environment string, readable bool) {
	for _, p := range w.processes {
		if p.keeper && !p.dead && o.Annotations[w.keys.Loan] == p.environment+"/"+p.view.Identity() {
			return p.environment, true
		}
	}
	route, err := sharding.ParseRoute(o.Annotations[w.keys.Route])
	if len(route) == 0 && err == nil {
		route, err = sharding.ParseRoute(w.server.namespaceRoute)
	}
	environment = defaultEnvironment
	if err != nil {
		environment, _, _ = strings.Cut(o.Annotations[w.keys.Claim], "/")
	}
	for _, environment = range route {
		if w.present(environment) {
			break
		}
	}
	if o.DeletionTimestamp != nil && !w.present(environment) {
		return defaultEnvironment, true
	}
	return environment, err == nil
}

func (w *world) present(environment string) bool {
	return slices.ContainsFunc(w.processes, func(p *process) bool { return p.environment == environment && !p.dead && !p.standingBy })
}

func (w *world) staff(environment string) (staff []*process) {
	for _, p := range w.processes {
		if p.environment == environment && !p.dead && !p.standingBy && !p.keeper {
			staff = append(staff, p)
		}
	}
	return staff
}

// owner returns the process that would reconcile the object if it changed now.
func (w *world) owner(o *object) (owner *process) {
	for _, p := range w.processes {
		if p.dead || p.paused() || o.slot >= len(p.stewards) || !p.valid() || !p.stewards[o.slot].admits(o) {
			continue
		}
		if owner != nil && !p.misled(o) && !owner.misled(o) {
			w.violate("G1", "both %s and %s would reconcile %s", owner.name, p.name, o.Name)
		}
		owner = p
	}
	return owner
}

func (w *world) reported(o *object) bool {
	return slices.ContainsFunc(w.processes, func(p *process) bool {
		return !p.dead && o.slot < len(p.stewards) && p.stewards[o.slot].rest.problem != ""
	})
}
