package sim

import (
	"time"

	"envshard.dev/envshard/lease"
	"envshard.dev/envshard/sharding"
)

// A steward performs the verdicts on one name, in the same order of calls as
// controller/internal/steward. That one also polls whatever waits; this one does
// not, so a wake-up that the custody owes and omits shows as an orphan.
type steward struct {
	*process
	slot    int
	custody *sharding.Custody

	// cached is the cache's copy.
	cached           *object
	terminatingSince lease.Instant
	// held is the last known state of the object that the instance has, if any,
	// and departed says that it is deleted.
	held                *object
	departed, dismissed bool
	// rest is the verdict on which the steward came to rest; zero while it works.
	rest outcome
	// seen is the latest revision that the custody was asked about.
	seen int

	// queued and acting are the states of a key in a work queue; again says
	// that it was added while it was being acted on.
	queued, acting, again bool
	polling               bool

	// reconciling is the reconcile in progress, and due says that one is wanted.
	reconciling *reconcile
	due         bool
	// skipped says that one was dropped while the object was not cached.
	skipped bool
}

type outcome struct {
	action  sharding.Action
	problem sharding.Problem
}

func (p *process) steward(slot int) *steward {
	for len(p.stewards) <= slot {
		s := &steward{process: p, slot: len(p.stewards)}
		s.newCustody()
		p.stewards = append(p.stewards, s)
	}
	return p.stewards[slot]
}

func (s *steward) newCustody() {
	s.custody = s.member.NewCustody(s.partitionOf(s.server.names[s.slot]), s.enqueue)
}

func (s *steward) enqueue() {
	switch {
	case s.acting:
		s.again = true
	case !s.queued:
		s.queued = true
		// The gate wakes custodies in no fixed order, so the delay goes by the
		// name, and takes nothing from the seed.
		s.later(time.Duration(s.slot+1)*101*time.Microsecond, s.act)
	}
}

func (s *steward) act() {
	s.queued, s.acting, s.rest = false, true, outcome{}
	switch {
	case s.departed:
		s.seeOff()
	case s.held != nil && (s.cached == nil || s.cached.UID != s.held.UID):
		s.search()
	case s.cached == nil:
		if s.custody.Vacant(s.clock()) {
			s.newCustody()
		}
		s.settle(outcome{action: sharding.Ignore})
	default:
		s.follow(s.cached)
	}
}

// settle ends a turn that leaves nothing to do.
func (s *steward) settle(rest outcome) {
	s.acting = false
	if s.again {
		s.again = false
		s.enqueue()
		return
	}
	s.rest = rest
	// Nothing announces the end of the orphan grace.
	if rest.problem != "" && s.cached != nil && s.cached.DeletionTimestamp != nil && !s.polling {
		s.polling = true
		s.later(time.Second, func() { s.polling = false; s.enqueue() })
	}
}

// proceed ends a step after which there may be another.
func (s *steward) proceed(err error) {
	s.acting = false
	if err == nil || s.again {
		s.again = false
		s.enqueue()
	} else {
		s.later(s.between(100*time.Millisecond, time.Second), s.enqueue)
	}
}

func (s *steward) describe(o *object) sharding.Object {
	return sharding.Object{
		Meta: &o.ObjectMeta, Partition: s.partitionOf(o.Name), NamespaceRoute: s.informer.namespaceRoute,
		Keys: &s.keys, Finalized: true, TerminatingSince: s.terminatingSince,
	}
}

func (s *steward) follow(o *object) {
	s.seen = max(s.seen, o.revision)
	described := s.describe(o)
	verdict, view := s.custody.Next(described, s.clock())
	if s.tracing && verdict.Action != sharding.Reconcile && verdict.Action != sharding.Ignore {
		s.logf("%s on %s at version %d: %s (%s)", s.name, o.Name, o.revision, verdict.Action, verdict.Reason)
	}
	wrote := func(stored *object, err error) {
		if err == nil {
			switch verdict.Action {
			case sharding.Claim:
				s.Counts.Claims++
				s.take(stored)
			case sharding.Release:
				s.Counts.Releases++
			}
			s.custody.Saw(verdict.Action, stored.ResourceVersion, s.clock())
		}
		s.proceed(err)
	}
	switch verdict.Action {
	case sharding.Claim, sharding.Repair:
		s.send(s.custody.Errand(view), o, nil, patching(sharding.ClaimPatch(described, view)), wrote)
	case sharding.Release:
		s.send(s.custody.Errand(view), o, nil, patching(sharding.ReleasePatch(described)), wrote)
	case sharding.Unlabel:
		s.unlabel(o, sharding.UnlabelPatch(described), wrote)
	case sharding.CatchUp:
		s.read(func(live *object) {
			if live == nil || live.UID != o.UID {
				s.settle(outcome{action: sharding.Wait})
				return
			}
			wrote(live, nil)
		})
	case sharding.Relinquish:
		s.relinquish()
	case sharding.Admit, sharding.Reconcile:
		if verdict.Action == sharding.Admit || s.skipped {
			s.take(o)
			s.skipped = false
			s.request()
		}
		s.settle(outcome{sharding.Reconcile, verdict.Problem})
	case sharding.Ignore, sharding.Wait:
		s.settle(outcome{verdict.Action, verdict.Problem})
	}
}

func (s *steward) read(then func(live *object)) {
	var live *object
	s.objectLink.call(func() error {
		live = s.server.objects[s.slot]
		return nil
	}, func(err error) {
		if err != nil {
			s.proceed(err)
		} else {
			then(live)
		}
	})
}

func (s *steward) take(o *object) {
	if s.held == nil {
		s.held = o
	}
}

func (s *steward) relinquish() {
	s.held, s.departed, s.dismissed, s.skipped = nil, false, false, false
	s.custody.Relinquished(s.clock())
	s.proceed(nil)
}

// search tells a deletion from an object that has only left the filter.
func (s *steward) search() {
	s.read(func(live *object) {
		switch {
		case live == nil || live.UID != s.held.UID:
			s.departed = true
			s.proceed(nil)
		case sharding.Decide(s.describe(live), s.member.View(), s.clock()).Action == sharding.Reconcile:
			s.settle(outcome{action: sharding.Wait})
		default:
			s.follow(live)
		}
	})
}

// seeOff gets the last calls made for a deleted object.
func (s *steward) seeOff() {
	if s.dismissed {
		s.relinquish()
		return
	}
	switch s.custody.Departed(s.clock()).Action {
	case sharding.Admit:
		s.request()
		s.settle(outcome{action: sharding.Wait})
	case sharding.Wait, sharding.Reconcile:
		s.settle(outcome{action: sharding.Wait})
	default:
		s.relinquish()
	}
}

// admits reports whether a reconcile of the object could begin now.
func (s *steward) admits(o *object) bool {
	if s.cached == nil || s.held == nil || s.held.UID != o.UID {
		return false
	}
	pass := s.custody.Begin(s.clock())
	if pass != nil {
		pass.End(s.clock())
	}
	return pass != nil
}
