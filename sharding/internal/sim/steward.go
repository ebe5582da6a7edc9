package sim

import (
	"errors"
	"maps"
	"slices"
	"time"

	"envshard.dev/envshard/lease"
	"envshard.dev/envshard/sharding"
)

// A steward performs the verdicts on one name, as package controller does. It
// acts only when something wakes it, so a missing wake-up shows as an orphan.
type steward struct {
	*process
	slot    int
	custody *sharding.Custody

	// cached is the cache's copy, and last the latest that the steward knows of
	// the object that it deals with.
	cached, last *object
	// seen is the last revision that the custody was asked about.
	seen int
	// departed says that last is deleted.
	departed, disowning bool
	terminatingSince    lease.Instant
	problem             sharding.Problem

	// queued and acting are the states of a key in a work queue; again says
	// that it was added while it was being acted on.
	queued, acting, again bool
	timed                 bool

	// reconciling is the reconcile in progress, and due says that one is wanted.
	reconciling *reconcile
	due         bool
}

func (p *process) steward(slot int) *steward {
	for len(p.stewards) <= slot {
		s := &steward{process: p, slot: len(p.stewards)}
		s.custody = p.member.NewCustody(partitionOf(p.server.names[s.slot]), s.enqueue)
		p.stewards = append(p.stewards, s)
	}
	return p.stewards[slot]
}

// cache takes an event of the informer.
func (s *steward) cache(o *object) {
	if o == s.cached {
		return
	}
	last := s.cached
	s.cached = o
	s.enqueue()
	if o != nil && (last == nil || o.Generation != last.Generation || o.observed != o.Generation || o.DeletionTimestamp != last.DeletionTimestamp) {
		s.request()
	}
}

func (s *steward) enqueue() {
	switch {
	case s.acting:
		s.again = true
	case !s.queued:
		s.queued = true
		// The gate wakes custodies in no fixed order, so the delay goes by the
		// name, and takes nothing from the seed.
		s.later(time.Duration(s.slot+1)*100*time.Microsecond, s.act)
	}
}

// finish ends a step that went to the server.
func (s *steward) finish(err error) {
	s.acting = false
	if err == nil || s.again {
		s.again = false
		s.enqueue()
	} else {
		s.later(s.between(100*time.Millisecond, time.Second), s.enqueue)
	}
}

func (s *steward) act() {
	s.queued = false
	switch {
	case s.departed:
		s.depart()
	case s.last != nil && (s.cached == nil || s.cached.UID != s.last.UID):
		s.investigate()
	case s.cached != nil:
		s.decide(s.cached)
	}
}

func (s *steward) describe(o *object) sharding.Object {
	return sharding.Object{
		Meta: &o.ObjectMeta, Partition: partitionOf(o.Name), NamespaceRoute: s.informer.namespaceRoute,
		Keys: &s.keys, Finalized: true, TerminatingSince: s.terminatingSince,
	}
}

func (s *steward) decide(o *object) {
	now := s.clock()
	if o.DeletionTimestamp != nil && (s.last == nil || s.last.DeletionTimestamp == nil) {
		s.terminatingSince = now
	}
	s.last, s.seen = o, o.revision
	described := s.describe(o)
	verdict, view := s.custody.Next(described, now)
	s.problem = verdict.Problem
	if s.tracing && verdict.Action != sharding.Reconcile && verdict.Action != sharding.Ignore {
		s.logf("%s on %s at version %d: %s (%s)", s.name, o.Name, o.revision, verdict.Action, verdict.Reason)
	}
	switch verdict.Action {
	case sharding.Claim, sharding.Repair:
		s.errand(verdict.Action, o, sharding.ClaimPatch(described, view), view)
	case sharding.Release:
		s.errand(verdict.Action, o, sharding.ReleasePatch(described), view)
	case sharding.Unlabel:
		s.unlabel(o, sharding.UnlabelPatch(described))
	case sharding.CatchUp:
		s.read(func(live *object) {
			if live != nil {
				s.custody.Saw(sharding.CatchUp, live.ResourceVersion, s.clock())
			}
		})
	case sharding.Admit:
		s.request()
	case sharding.Relinquish:
		s.custody.Relinquished(now)
		s.enqueue()
	case sharding.Ignore, sharding.Wait:
		if o.DeletionTimestamp != nil && verdict.Problem != "" && !s.timed {
			s.timed = true
			s.later(orphanGrace/4, func() { s.timed = false; s.enqueue() })
		}
	}
}

func (s *steward) read(then func(live *object)) {
	s.acting = true
	var live *object
	s.objectLink.call(func() error {
		live = s.server.objects[s.slot]
		return nil
	}, func(err error) {
		if err == nil {
			then(live)
		}
		if err == nil && live == nil {
			err = errGone
		}
		s.finish(err)
	})
}

func (s *steward) errand(action sharding.Action, o *object, patch sharding.Patch, view *sharding.View) {
	s.acting = true
	s.send(s.custody.Errand(view), o, nil, func(next *object) bool { return applyPatch(&next.ObjectMeta, patch) }, func(stored *object, err error) {
		if err == nil {
			s.custody.Saw(action, stored.ResourceVersion, s.clock())
			if action == sharding.Release {
				s.Counts.Releases++
			} else {
				s.Counts.Claims++
			}
		}
		s.finish(err)
	})
}

// unlabel needs no pass, and may come from anybody at any time, so it must
// leave the claim and the finalizers alone.
func (s *steward) unlabel(o *object, patch sharding.Patch) {
	s.acting = true
	s.server.wroteAt = s.now
	s.server.objectWrites++
	s.objectLink.call(func() error {
		before := s.server.objects[s.slot]
		if before == nil {
			return errGone
		}
		after := before.edit()
		if !applyPatch(&after.ObjectMeta, patch) {
			return errInvalid
		}
		if !maps.Equal(before.Annotations, after.Annotations) || !slices.Equal(before.Finalizers, after.Finalizers) {
			s.violate("G2", "%s changed more than the labels of %s", s.name, o.Name)
		}
		s.store(after)
		return nil
	}, s.finish)
}

// investigate tells a deletion from an object that has only left the filter.
func (s *steward) investigate() {
	if s.custody.Vacant(s.clock()) {
		s.last, s.problem = nil, ""
		s.enqueue()
		return
	}
	if s.disowning {
		s.disown()
		return
	}
	s.read(func(live *object) {
		s.departed = live == nil || live.UID != s.last.UID
		s.disowning = !s.departed
	})
}

func (s *steward) disown() {
	switch s.custody.Disown(s.clock()).Action {
	case sharding.Relinquish:
		s.custody.Relinquished(s.clock())
		s.enqueue()
	case sharding.Ignore:
		s.last, s.problem, s.disowning = nil, "", false
		s.enqueue()
	}
}

func (s *steward) depart() {
	switch s.custody.Departed(s.clock()).Action {
	case sharding.Admit:
		s.request()
	case sharding.Relinquish, sharding.Ignore:
		s.forget()
	}
}

func (s *steward) forget() {
	s.custody.Relinquished(s.clock())
	s.last, s.problem, s.departed = nil, "", false
	s.enqueue()
}

// admits reports whether a reconcile of the object could begin now.
func (s *steward) admits(o *object) bool {
	if s.cached == nil || s.last == nil || s.last.UID != o.UID {
		return false
	}
	pass := s.custody.Begin(s.clock())
	if pass != nil {
		pass.End(s.clock())
	}
	return pass != nil
}

// send takes a write through the fence and to the server, as Fence does.
func (s *steward) send(pass *sharding.Pass, target *object, by *reconcile, change func(*object) bool, done func(*object, error)) {
	undecided, err := pass.BeginWrite(s.clock())
	if undecided != nil {
		s.later(s.between(0, 200*time.Millisecond), func() { s.send(pass, target, by, change, done) })
		return
	}
	if err != nil {
		s.Counts.Fenced++
		s.logf("%s is refused a write to %s: %v", s.name, target.Name, err)
		done(nil, err)
		return
	}
	x := s.sent(s.process, target, by)
	var stored *object
	s.objectLink.call(func() (err error) {
		stored, err = s.commit(x, change)
		return err
	}, func(err error) {
		pass.EndWrite(errors.Is(err, errUnknown), s.clock())
		done(stored, err)
	})
}

func (w *world) commit(x *write, change func(*object) bool) (*object, error) {
	before := w.server.objects[x.target.slot]
	if before == nil {
		return nil, errGone
	}
	after := before.edit()
	if !change(after) {
		return nil, errInvalid
	}
	if w.tracing {
		w.logf("%s wrote %s, version %d: claim %q, finalizers %q", x.p.name, after.Name, w.server.revision+1, after.Annotations[w.keys.Claim], after.Finalizers)
	}
	stored := w.store(after)
	w.committed(x, before, after, stored.revision)
	if before.life.racing && len(before.Finalizers) == 0 && slices.Contains(after.Finalizers, w.keys.Finalizer) {
		w.erase(after.slot)
	}
	return stored, nil
}
