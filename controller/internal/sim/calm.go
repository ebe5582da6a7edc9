package sim

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"envshard.dev/envshard/controller/internal/engine"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/member"
)

const (
	// quiet is for how long nothing may be written before the world is at rest.
	quiet = 3 * leaseDuration / 2
	// patience covers the slowest way to rest: a write in doubt, a rejoin, a
	// flapping environment's delay, the orphan grace and an unknown term; or the
	// time for which a load that has ended is remembered.
	patience = 16 * leaseDuration
)

// calm lets the faults run out, and then judges by G4 and by G2's quiet. It
// works out where objects belong from the truth, and not from any view.
func (w *world) calm() {
	w.busy, w.jitter, w.erasing, w.work = false, false, false, 50*time.Millisecond
	w.endTrouble()
	for w.now < w.faultsEnd && w.Violation == nil {
		w.wait(w.faultsEnd - w.now)
	}
	w.logf("the faults are over")
	if w.pausesVersion() != "" {
		w.pauseWide(Command{"resume-all"})
	}
	began := w.now
	for w.Violation == nil {
		w.resumeObjects()
		w.wait(max(time.Second, max(began, w.server.wroteAt)+quiet-w.now))
		resting, unrest := w.now-w.server.wroteAt >= quiet, ""
		if resting {
			if unrest = w.unrest(); unrest == "" {
				return
			}
			w.sweepAll()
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

// resumeObjects ends every pause. One that was erased can come back at any time.
func (w *world) resumeObjects() {
	for _, o := range w.server.objects {
		if o != nil && o.Annotations[w.keys.Pause()] != "" {
			w.change(Command{"resume", o.Name})
		}
	}
}

// sweepAll stands for the sweep that comes every ten minutes.
func (w *world) sweepAll() {
	for _, p := range w.processes {
		if !p.dead && p.informer.listeners != nil {
			p.sweep()
		}
	}
}

// changeAndDeleteAll shows that the world at rest still works. Every object is
// changed, and then deleted. With no fault in the way, each controller must get
// exactly one Deleted, and nothing of the object may stay behind.
func (w *world) changeAndDeleteAll() {
	w.logf("every object is changed")
	for _, o := range w.server.objects {
		if o != nil {
			w.change(Command{"touch", o.Name})
		}
	}
	w.await("G4", func() string {
		w.resumeObjects()
		return w.unrest()
	})
	w.logf("every object is deleted")
	var owned []*object
	owners := map[*object]*process{}
	for _, o := range w.server.objects {
		if o == nil {
			continue
		}
		if owner := w.owner(o); owner != nil && !o.life.failing {
			owned, owners[o] = append(owned, o), owner
		}
		next := o.edit()
		next.DeletionTimestamp, next.Finalizers = &metav1.Time{}, slices.DeleteFunc(next.Finalizers, func(name string) bool { return !w.keys.OwnsFinalizer(name) })
		w.store(next)
	}
	w.await(lastCall, func() string {
		for _, o := range owned {
			// A change of load can move its partition just now. The next owner cannot know whether the calls were made.
			moved := !owners[o].view.Partitions().Has(owners[o].partitionOf(o.Name))
			for i, c := range w.controllers {
				if n := o.life.deleted[i]; (c.deleted || c.ordinary) && n != 1 && (n != 2 || !moved) {
					return fmt.Sprintf("controller %d has had %d calls of Deleted for %s", i, n, o.Name)
				}
			}
		}
		return ""
	})
	w.await("G4", func() string { return w.orphaned(owned) })
	w.await("G7", w.leak)
}

// await runs the world until nothing is amiss.
func (w *world) await(guarantee string, amiss func() string) {
	for began := w.now; w.Violation == nil; {
		w.wait(500 * time.Millisecond)
		if detail := amiss(); detail == "" {
			return
		} else if w.now-began > patience {
			w.violate(guarantee, "%s", detail)
		}
	}
}

// leak names something that a process keeps of an object that is gone, or returns "".
func (w *world) leak() string {
	for _, p := range w.processes {
		for _, e := range p.entries {
			retrying := e.account != nil && e.account.life.failing && w.giveUpAfter == 0
			if !p.dead && w.server.objects[e.slot] == nil && (e.tracker != nil || e.account != nil) && !retrying {
				return fmt.Sprintf("%s still keeps something of %s", p.name, w.server.names[e.slot])
			}
		}
	}
	return ""
}

// unrest describes something that is not as it must end up, or returns "".
func (w *world) unrest() string {
	for _, p := range w.processes {
		switch {
		case p.dead || p.standsAside():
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
	return cmp.Or(w.unfollowed(), w.unfinishedRollout())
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
	running := len(w.staff(environment)) > 0
	kind := w.newKind(&member.Config{Profile: format.Profile{Keys: w.keys}})
	switch {
	case !w.fits(o) && owner != nil:
		return fmt.Sprintf("%s is outside the filter, and %s has it", o.Name, owner.name)
	case !w.fits(o) && running && readable && kind.Marked(o):
		return fmt.Sprintf("%s is outside the filter, and keeps our marks: %v %v %v", o.Name, o.Annotations, o.Labels, o.Finalizers)
	case !w.fits(o), owner == nil && !kind.Marked(o) && w.allPicky():
		return ""
	case !running && owner != nil:
		return fmt.Sprintf("%s belongs to %q, and %s has it", o.Name, environment, owner.name)
	case !running || !readable:
		if reporter := w.staff(defaultEnvironment); len(reporter) > 0 && !w.reported(o) {
			return fmt.Sprintf("%s cannot be served as its route asks, and nobody reports it", o.Name)
		}
		return ""
	case owner == nil || owner.environment != environment:
		return fmt.Sprintf("%s is routed to %s and has no owner there: %v %v", o.Name, environment, o.Annotations, o.Labels)
	case o.DeletionTimestamp != nil && slices.ContainsFunc(o.Finalizers, w.keys.OwnsFinalizer):
		return fmt.Sprintf("%s is terminating, and %s does not clean up", o.Name, owner.name)
	case o.DeletionTimestamp == nil && ((o.observed != o.Generation && !owner.lostInRestart(o)) || slices.Contains(o.Finalizers, w.keys.Finalizer) != (kind.Finalizers != 0)):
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
	for _, p := range w.processes {
		if p.keeper && !p.dead && o.Labels[loanLabel] != "" {
			return p.environment, true
		}
	}
	route, err := format.ParseRoute(o.Annotations[w.keys.Route])
	if len(route) == 0 && err == nil {
		route, err = format.ParseRoute(w.server.namespaceRoute)
	}
	environment = w.unrouted(o)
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
	return slices.ContainsFunc(w.processes, func(p *process) bool { return p.environment == environment && !p.dead && !p.standsAside() })
}

// standsAside reports whether a process was told not to work, or has a version that must wait for another to stop.
func (p *process) standsAside() bool {
	return p.standingBy || (!p.stopping && p.member.WaitsForOthers() && slices.ContainsFunc(p.processes, func(other *process) bool {
		return other.unclaimed.onLeader != p.unclaimed.onLeader && !other.dead && other.view.Ready() == nil
	}))
}

func (w *world) staff(environment string) (staff []*process) {
	for _, p := range w.processes {
		if p.environment == environment && !p.dead && !p.standsAside() && !p.keeper {
			staff = append(staff, p)
		}
	}
	return staff
}

// owner returns the process that would reconcile the object if it changed now.
func (w *world) owner(o *object) (owner *process) {
	for _, p := range w.processes {
		if p.dead || p.paused() || o.slot >= len(p.entries) || !p.valid() || !p.entries[o.slot].admits(o) {
			continue
		}
		if owner != nil && !p.misled(o) && !owner.misled(o) {
			w.violate("G1", "both %s and %s would reconcile %s", owner.name, p.name, o.Name)
		}
		owner = p
	}
	return owner
}

func (e *entry) admits(o *object) bool {
	if e.tracker == nil || e.tracker.State() != engine.Owned || e.tracker.Held().GetUID() != o.UID {
		return false
	}
	permit := e.tracker.Access.Begin(e.clock())
	if permit != nil {
		permit.End(e.clock())
	}
	return permit != nil
}

func (w *world) reported(o *object) bool {
	return slices.ContainsFunc(w.processes, func(p *process) bool {
		return !p.dead && o.slot < len(p.entries) && p.entries[o.slot].tracker != nil && p.entries[o.slot].tracker.Problem() != nil
	})
}
