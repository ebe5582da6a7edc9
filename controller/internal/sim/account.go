package sim

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"time"

	"envshard.dev/envshard/controller/internal/engine"
	"envshard.dev/envshard/lease"
)

// lastCall names the promise that each controller gets one Deleted or Released.
const lastCall = "last call"

// An account is what the author's code has been through, for as long as one
// process has one object. This file judges that by G3, G6, G7 and [lastCall].
// It shares no state with the machine.
type account struct {
	life  *life
	parts []part
	// unsettledAt is when the object stopped being simply Owned, or zero.
	unsettledAt time.Duration
}

// A part is one controller's.
type part struct {
	// told says that Deleted has succeeded, or that Released was called.
	told bool
	// excused says that the rules allow Deleted to be given up, or that the controller was stopped.
	excused bool
	// failingSince is when the first of its own failed tries in a row began.
	failingSince *lease.Instant
}

func (e *entry) openAccount(acquired engine.Acquired) {
	if e.account != nil {
		e.violate("G7", "%s took %s again, and never ended what it had before", e.name, e.server.names[e.slot])
	}
	at := slices.IndexFunc(e.server.lives, func(l *life) bool { return l.uid == acquired.UID })
	e.account = &account{life: e.server.lives[at], parts: make([]part, len(e.controllers))}
	for c := range e.controllers {
		e.account.parts[c].excused = !e.kind.All.Has(c)
	}
}

// closeAccount is where an object's tokens, informers and metric series go.
func (e *entry) closeAccount() {
	gone := e.gone(e.account.life)
	for i, c := range e.controllers {
		// One that lacks a hook cannot be owed it, and it may be the one that was due.
		if owed := (c.deleted && c.released) || (c.released && !gone); owed && !e.account.parts[i].told && !e.account.parts[i].excused {
			e.violate(lastCall, "%s let go of %s, and controller %d had neither Deleted nor Released", e.name, e.server.names[e.slot], i)
		}
	}
	e.account = nil
}

func (e *entry) gone(l *life) bool {
	o := e.server.objects[e.slot]
	return o == nil || o.life != l
}

// judgeCall judges a hook as it begins.
func (e *entry) judgeCall(r *reconcile) {
	o := r.copy
	e.logf("%s calls hook %d of controller %d for %s at version %d", e.name, r.Hook, r.Controller, o.Name, o.revision)
	switch {
	case r.account == nil || r.account.life != o.life:
		e.violate("G7", "%s calls a hook for %s, which it does not have", e.name, o.Name)
		return
	case r.account.parts[r.Controller].told:
		e.violate(lastCall, "%s calls controller %d for %s after its last call", e.name, r.Controller, o.Name)
	case r.Deleted && !e.gone(o.life):
		e.violate("G6", "%s takes %s for deleted, and it exists", e.name, o.Name)
	case r.Hook == engine.FinalizeHook && !r.Deleted && o.DeletionTimestamp == nil:
		e.violate("G6", "%s finalizes %s, which nobody has deleted", e.name, o.Name)
	case r.Deleted:
	case o != e.stored:
		e.violate("G5", "%s reconciles %s at version %d, which is not the one in its cache", e.name, o.Name, o.revision)
	case e.pausedHere(o):
		e.violate("pause", "%s reconciles %s, which is paused", e.name, o.Name)
	default:
		e.judgeWidePause(o.Name, true)
		e.judgeClaim(o)
		e.began(r)
	}
}

// pausedHere goes by the annotation's text, in which a quarantine names its environment.
func (p *process) pausedHere(o *object) bool {
	pause := o.Annotations[p.keys.Pause()]
	return pause != "" && (!strings.Contains(pause, `"environment"`) || strings.Contains(pause, `"environment":"`+p.environment+`"`))
}

// judgeClaim judges a copy of its own object that a hook is shown.
func (e *entry) judgeClaim(o *object) {
	erased := e.keys.Erased(o) && (o.life.erasedClaim != "" || o.life.strippedAt > 0) // In one write or, by hand, in several.
	if claim := o.Annotations[e.keys.Claim]; !strings.HasPrefix(claim, e.environment+"/") && !o.life.wasRefused && !erased {
		e.violate("G1", "%s shows a hook a copy of %s whose claim is %q", e.name, o.Name, claim)
	}
}

// judgeReturn works out, by the rules of the manual, whether a cleanup is over.
// Whatever the machine does on a cleanup that is not will break a promise.
func (e *entry) judgeReturn(r *reconcile, returned engine.Returned) {
	if r.account == nil || r.Hook == engine.NoHook {
		return
	}
	p, l := &r.account.parts[r.Controller], r.copy.life
	finished := returned.Outcome == engine.Finished
	switch {
	case finished, r.Deleted && e.controllers[r.Controller].ordinary && l.replaced:
	case returned.Outcome == engine.Cancelled, errors.Is(returned.Err, engine.ErrUnclaimed):
		return
	case returned.Outcome == engine.Hopeless:
	case p.failingSince == nil:
		p.failingSince = &r.beganAt
		return
	case e.giveUpAfter == 0 || r.beganAt.AtLeast(*p.failingSince) < e.giveUpAfter:
		return
	}
	switch {
	case r.Hook == engine.FinalizeHook:
		l.finalized |= engine.Only(r.Controller)
		e.Counts.Finalized++
	case finished:
		p.told = true
		l.deleted[r.Controller]++
		e.Counts.Deleted++
	default:
		p.excused = true
	}
}

// judgeReleased judges Released hooks as they begin.
func (e *entry) judgeReleased(effect engine.CallReleased) {
	name := e.server.names[e.slot]
	for c := range effect.Controllers.Each() {
		switch r := e.running[c]; {
		case e.account == nil || e.account.parts[c].told:
			e.violate(lastCall, "%s calls Released of controller %d for %s after its last call", e.name, c, name)
			return
		case r != nil:
			e.violate(lastCall, "%s calls Released of controller %d for %s beside a reconcile that goes on", e.name, c, name)
		}
		e.account.parts[c].told = true
		e.Counts.Released++
	}
}

// judgeExit excuses what a process cannot wait for: a drain that has run out of
// time, and a write whose outcome is unknown.
func (p *process) judgeExit() {
	for _, e := range p.entries {
		if e.account == nil || e.wroteBlind {
			continue
		}
		// The drain began at the stop, or earlier, perhaps with a turn that no worker took.
		began := min(p.stoppedAt, cmp.Or(e.account.unsettledAt, p.now))
		if e.turns.waiting {
			began = min(began, e.turns.dueAt)
		}
		if p.now-began < drainTimeout {
			e.closeAccount()
		}
	}
}
