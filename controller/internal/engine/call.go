package engine

import (
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/lease"
)

// This file decides which hook a request runs, and when a cleanup is over.

// ErrUnclaimed is what a hook gets for a read that [Call.Check] refuses.
var ErrUnclaimed = errors.New("this copy of the object lacks the instance's claim: somebody overwrote it, or the cache is behind")

// A request that gets no call is dropped. The object is enqueued when it becomes ours.
func (e Requested) applyTo(s *step) {
	if !s.kind.All.Has(e.Controller) {
		return
	}
	h, controller := s.owned, Only(e.Controller)
	first := s.asked&controller == 0
	s.asked |= controller
	switch {
	case h == nil:
		if first || s.cached == nil {
			s.advance()
		}
	case s.state == Deleted:
		if h.owedLastCall&controller != 0 {
			s.call(e.Controller, h.last)
		}
	case s.reconcilable(e.Copy):
		s.call(e.Controller, e.Copy)
	default:
		// The cache is about to show why not. If the object stays ours, call then.
		h.due |= controller
	}
}

// reconcilable reports whether the store's copy is of the object that we have, and is not paused.
func (s *step) reconcilable(stored metav1.Object) bool {
	return s.state == Owned && sameObject(stored, s.owned.last) && s.kind.claimOf(stored) == s.owned.claim && !s.kind.paused(stored)
}

// A follower that gets no answer is enqueued when its root becomes ours, or goes.
func (e FollowerRequested) applyTo(s *step) {
	switch {
	case s.reconcilable(e.Copy):
		s.owned.called = true
		s.do(Follow{})
	case e.Copy == nil && s.cached != nil && s.owned == nil:
		// The store is ahead. CacheDropped is about to say whose the root was, and to enqueue its followers.
	case e.Copy == nil && (s.owned == nil || s.state == Deleted):
		s.do(RootUncached{})
	case s.owned != nil:
		s.owned.followersDue = true
	case !s.kind.paused(e.Copy):
		s.do(RootElsewhere{})
	}
}

func (s *step) enqueueFollowers() {
	if s.kind.Followed {
		s.do(EnqueueFollowers{})
	}
}

// call runs the hook that is right for the very copy that the hook will get.
func (s *step) call(controller int, object metav1.Object) {
	h := s.owned
	call := Call{Controller: controller, Copy: object, Deleted: s.state == Deleted, owned: h, began: s.now}
	switch {
	case !call.Deleted && (!terminating(object) || !s.kind.Finalizers.Has(controller)):
		call.Hook = ReconcileHook
	case h.unfinalized.Has(controller):
		call.Hook, call.Timeout = FinalizeHook, s.kind.GiveUpAfter
	case call.Deleted:
		call.Hook, call.Timeout = DeletedHook, s.kind.GiveUpAfter
	case s.mayFree(object):
		call.Hook = NoHook
	default:
		return
	}
	h.called = true
	s.do(call)
}

// Check judges a copy of the call's object that the hook has read for itself. It
// can be newer than any that the machine has seen, and so may have lost the
// claim before the call has been cancelled. An erased claim is about to be put back.
// [ReadRefused] must follow an error.
func (c *Call) Check(object metav1.Object, keys *format.Keys) error {
	if object.GetAnnotations()[keys.Claim] != c.Copy.GetAnnotations()[keys.Claim] && !keys.Erased(object) {
		return ErrUnclaimed
	}
	return nil
}

// The hook may ignore that error, or call it final, and an erased claim comes back with no new call.
func (e ReadRefused) applyTo(s *step) {
	if s.owned != nil {
		s.do(Enqueue{Only(e.Controller), pollEvery, Changed})
	}
}

func (e Returned) applyTo(s *step) {
	h, controller := s.owned, Only(e.Controller)
	if e.owned != h || s.state == Releasing || !s.cleanupOver(e) {
		return
	}
	h.unfinalized &^= controller
	last := e.Hook == DeletedHook || s.kind.Deleters&controller == 0
	if last {
		s.do(CleanedUp{e.Controller})
	}
	switch {
	case s.state != Deleted:
		var over CleanupOver
		if s.mayFree(e.Copy) {
			h.freed, over.RemoveFinalizer = true, decision.FinalizePatch(decision.Object{Meta: e.Copy, Keys: s.kind.keys()})
		}
		s.do(over)
		return
	case last:
		h.owedLastCall &^= controller
	default:
		h.due |= controller // Deleted follows Finalize.
	}
	s.do(CleanupOver{})
	s.advance()
}

func (s *step) mayFree(object metav1.Object) bool {
	return s.owned.unfinalized == 0 && !s.owned.freed && s.kind.hasFinalizer(object)
}

func (e FinalizerStays) applyTo(s *step) {
	if e.owned != s.owned {
		return
	}
	s.owned.freed = false
	if e.Stale {
		// Try again with the newer copy, as soon as the cache has it.
		s.owned.due |= Only(e.Controller)
		if s.cached != nil && s.cached.GetResourceVersion() != e.Copy.GetResourceVersion() {
			s.advance()
		}
	}
}

// cleanupOver reports whether a cleanup has succeeded, or is to be given up.
func (s *step) cleanupOver(e Returned) bool {
	h, limit := s.owned, s.kind.GiveUpAfter
	since, failing := h.failingSince[e.Controller]
	// An ordinary reconciler often fails on an object that is gone, and would
	// keep a new object of its name waiting for ever.
	excused := s.kind.Ordinary.Has(e.Controller) && (e.Outcome == NotFound || (s.cached != nil && !sameObject(s.cached, h.last)))
	switch {
	case e.Outcome == Finished, excused:
	case e.Outcome == Cancelled, errors.Is(e.Err, ErrUnclaimed):
		return false // We stopped it, or refused its read. That is no failure of its own.
	case e.Outcome == Hopeless, failing && limit > 0 && e.began.AtLeast(since) >= limit:
		// The last try begins after the limit, so that the hook can tell that it is the last.
		s.do(Report{Copy: e.Copy, Err: e.Err, GaveUp: true})
	default:
		if !failing {
			since = s.noteFailing(e)
		}
		if limit > 0 {
			// The queue's own backoff would overshoot the limit by minutes.
			s.do(Enqueue{Only(e.Controller), max(0, limit-s.now.AtLeast(since)), Changed})
		}
		return false
	}
	delete(h.failingSince, e.Controller)
	return true
}

// noteFailing starts the clock at a controller's first failure. A try that ran
// into its timeout has been failing all along.
func (s *step) noteFailing(e Returned) lease.Instant {
	since := s.now
	if e.Timeout > 0 && s.now.AtLeast(e.began) >= e.Timeout {
		since = e.began
	}
	if s.owned.failingSince == nil {
		s.owned.failingSince = map[int]lease.Instant{}
	}
	s.owned.failingSince[e.Controller] = since
	return since
}
