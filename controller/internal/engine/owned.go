package engine

import (
	"maps"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/lease"
)

// This file begins and ends the instance's time with an object, and gets its controllers called.

const (
	// askingTime is how long the controllers' sources get to ask for an object.
	// Their listeners may trail ours.
	askingTime = 2 * time.Second
	// releasedGrace is how long a Released hook is waited for after its context has ended.
	releasedGrace = 2 * time.Second
)

// acquire makes an object ours, given a copy that has our claim.
func (s *step) acquire(object metav1.Object) {
	if s.owned == nil {
		s.hold(object)
		// The finalizer goes only after every Finalize. So one that is terminating
		// without it was cleaned up by its last owner, or was never reconciled.
		if !terminating(object) || s.kind.hasFinalizer(object) {
			s.owned.unfinalized = s.kind.Finalizers
		}
		if sameObject(s.cached, object) {
			// Prefer the cache's copy. It may be newer, and a second copy costs memory.
			s.owned.last = s.cached
		}
		s.offerIfUnasked(false)
	} else if s.owned.claim != s.kind.claimOf(object) {
		s.owned.due = s.kind.All // A claim has replaced a reservation, so a hook may be refused its read.
	}
	s.state, s.owned.claim = Owned, s.kind.claimOf(object)
	s.locate()
}

func (s *step) hold(object metav1.Object) {
	s.do(Acquired{object.GetUID(), s.claimSent || s.state == Vanished, s.claimsSeen == earlierClaim})
	if s.claimsSeen == claimJustSent {
		// If the object leaves and comes back, others may have had it since this claim.
		s.claimsSeen = earlierClaim
	}
	s.state, s.dropped, s.claimSent = Owned, nil, false
	s.owned = &ownedObject{last: object, since: s.now, owedLastCall: s.kind.All}
}

// offerIfUnasked gives an object that no controller here has asked for to all of
// them. Its claim shows that one did ask, in an earlier owner, whose timers and
// retries are lost. With several controllers, wait until it is sure that none
// is going to ask, since the others' predicates may well reject the object.
func (s *step) offerIfUnasked(backlog bool) {
	switch {
	case s.owned == nil || s.asked != 0:
	case s.kind.All.Several() && (backlog || s.now.AtLeast(s.owned.since) < askingTime):
		s.wake(askingTime)
	default:
		s.asked, s.owned.due = s.kind.All, s.kind.All
	}
}

func (ChildDropped) applyTo(s *step) {
	if s.owned != nil {
		s.owned.due = s.kind.All
		s.advance()
	}
}

func (e ControllersChanged) applyTo(s *step) {
	running := s.kind.All
	s.asked &= running
	if h := s.owned; h != nil {
		h.owedLastCall &= running
		maps.DeleteFunc(h.failingSince, func(controller int, _ lease.Instant) bool { return !running.Has(controller) })
		if s.state < Deleted {
			h.owedLastCall, h.due = h.owedLastCall|e.Started, h.due|e.Started
		}
	}
	if running == 0 {
		s.cached, s.dropped, s.erasure = nil, nil, nil
		if s.locate(); s.owned == nil {
			s.state = Unowned
		}
	}
	s.advance()
}

// enqueueDue enqueues the object in those due controllers that have work on it.
func (s *step) enqueueDue() {
	h, concerned, priority := s.owned, s.asked, Bulk
	if s.state == Deleted {
		concerned = h.owedLastCall
	} else if terminating(h.last) {
		concerned |= s.kind.Finalizers
	}
	if s.urgent || s.state == Deleted {
		priority = Changed
	}
	if due := h.due & concerned; due != 0 {
		s.do(Enqueue{Controllers: due, Priority: priority})
	}
	if h.followersDue {
		s.enqueueFollowers()
	}
	h.due, h.followersDue, s.urgent = 0, false, false
}

// deleted begins the last calls. They go to every controller, since one that has
// not asked for the object may only have been slow, or may have had it elsewhere.
func (s *step) deleted() {
	s.state = Deleted
	s.owned.owedLastCall &= s.kind.Deleters | s.owned.unfinalized
	s.owned.due = s.kind.All
}

// followLastCalls follows the verdict on a deleted object.
func (s *step) followLastCalls(action decision.Action) {
	switch admitted := action == decision.Admit || action == decision.Reconcile; {
	case action == decision.Wait:
		s.idle()
	case s.state == Vanished && admitted:
		s.hold(s.dropped.Last)
		s.deleted()
		s.advance()
	case s.state == Vanished:
		s.skipLastCalls()
	case admitted:
		if action == decision.Admit {
			s.owned.due = s.kind.All
		}
		s.enqueueDue()
		s.idle()
	default:
		s.release() // The instance lost it before the calls had succeeded.
	}
}

// release tells the controllers that have had no Deleted that the object is no longer ours.
func (s *step) release() {
	h := s.owned
	hooks := h.owedLastCall & s.kind.Releasers
	if hooks == 0 {
		s.end()
		return
	}
	s.state, h.since, h.owedLastCall = Releasing, s.now, 0
	s.do(CallReleased{hooks, h.last, h})
	s.awaitReleased()
}

// awaitReleased does not let a hook that ignores its context keep the object for good.
func (s *step) awaitReleased() {
	if left := s.kind.Config.DrainTimeout + releasedGrace - s.now.AtLeast(s.owned.since); left > 0 {
		s.wake(left)
		s.idle()
	} else {
		s.end()
	}
}

func (e ReleasedReturned) applyTo(s *step) {
	if e.owned == s.owned {
		s.end()
	}
}

// end is called once the instance has made its last calls.
func (s *step) end() {
	last, deleted := s.owned.last, s.state == Deleted
	s.owned = nil
	if s.do(Ended{last}); s.cached == nil {
		s.enqueueFollowers()
	}
	switch {
	case s.dropped != nil:
		// It left the cache during Released. Its access still keeps the partition
		// from moving, so that we can make the last calls if it was deleted.
		s.state = Vanished
		s.advance()
	case deleted:
		s.letGo(nil)
	default:
		s.letGo(last)
	}
}

// letGo closes the access. last is nil for an object that is known to be gone.
func (s *step) letGo(last metav1.Object) {
	s.state = Unowned
	if last != nil && s.cached == nil && (s.erasure != nil || (s.kind.Filtered && s.kind.Marked(last))) {
		s.state = Stray
	}
	if s.progress != nil {
		s.progress.caughtUp = false
	}
	s.do(CloseAccess{})
	s.advance()
}
