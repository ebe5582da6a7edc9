package engine

import (
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/format"
)

// This file has what the cache shows, and what is done when it shows nothing.

func (e CacheChanged) applyTo(s *step) {
	if s.kind.All == 0 {
		return // It was on its way when the last controller stopped.
	}
	before, now := s.cached, e.Copy
	same, claimed := sameObject(before, now), s.kind.claimOf(now) != ""
	if s.cached = now; same {
		s.erasure = s.nextErasure(s.erasure, before, now)
	} else {
		s.claimsSeen = noClaim
		s.reenter(now)
	}
	s.planLookBack(e, same)
	if !same && before != nil {
		s.rootWent(before, false) // A list has hidden its deletion.
	}
	if !same && s.kind.Followed && s.mayBeNew(e) {
		// Until now its followers were the default environment's unclaimed work.
		s.do(RootChanged{Change: Came(now), Elsewhere: !s.kind.Config.IsDefault()})
	}
	if claimed && s.claimSent && strings.HasPrefix(s.kind.claimOf(now), s.kind.Config.Environment+"/") {
		s.claimsSeen = max(s.claimsSeen, claimJustSent)
	} else if claimed {
		s.claimsSeen = earlierClaim
	}
	// What somebody has just written goes before the rest, of which a first start has thousands. One that
	// appears with a claim has come with a list or with its partition, and the claim itself is no news either.
	if before == nil {
		s.urgent = s.urgent || (!claimed && !e.Listed)
	} else {
		s.urgent = s.urgent || !claimed || s.kind.claimOf(before) != ""
	}
	begunToTerminate := terminating(now) && (!same || !terminating(before))
	if begunToTerminate {
		s.terminatingSince = new(s.now)
	}

	if h := s.owned; h != nil {
		ours := sameObject(h.last, now)
		if ours {
			h.last = now
		}
		// A predicate may swallow the start of a termination. And a successor now
		// waits for the last calls, which may be in a long backoff.
		if begunToTerminate || (!ours && !same) {
			h.due = s.kind.All
		}
		// The last release forwards a request by changing this annotation.
		if wake := now.GetAnnotations()[s.kind.keys().Wake()]; same && wake != "" && wake != before.GetAnnotations()[s.kind.keys().Wake()] {
			h.due = s.kind.All
		}
	}
	if s.state == Stray {
		s.state = Unowned
	}
	s.locate()
	s.advance()
}

func (e CacheDropped) applyTo(s *step) {
	if s.owned != nil && sameObject(s.owned.last, e.Last) {
		s.owned.last = e.Last
	}
	if (s.state == Unowned || s.state == Releasing) && s.dropped == nil && s.cached != nil && e.OurClaim != "" {
		s.dropped = &dropped{e, s.cached.GetResourceVersion()}
		if s.state == Unowned {
			s.state = Vanished
		}
	}
	if s.state == Unowned && s.erasure != nil && s.kind.Filtered {
		s.state = Stray // To forget it would be to forget that its holder is about to put the marks back.
	}
	s.rootWent(e.Last, e.Reserved)
	if s.cached = nil; s.owned == nil {
		s.enqueueFollowers()
	}
	s.locate()
	s.advance()
}

// mayBeNew reports whether an object that the cache did not have may just have been made. One with marks
// may be a copy. Outside the default environment a partitioned cache also gains old objects, but those have the right label.
func (s *step) mayBeNew(e CacheChanged) bool {
	switch keys := s.kind.keys(); {
	case keys.Erased(e.Copy):
		return true
	case e.Listed || !s.kind.Partitioned || s.kind.Config.IsDefault():
		return !e.Listed
	default:
		partition := format.PartitionOf(e.Copy.GetNamespace(), e.Copy.GetName(), s.kind.Config.Profile.ByNamespace)
		return e.Copy.GetLabels()[keys.Partition] != partition.String()
	}
}

// rootWent takes the last copy of an object that is no longer in the cache. reserved says that another environment has reserved it.
func (s *step) rootWent(last metav1.Object, reserved bool) {
	if claim := s.kind.claimOf(last); s.kind.Followed {
		elsewhere := reserved || (claim != "" && !strings.HasPrefix(claim, s.kind.Config.Environment+"/"))
		s.do(RootChanged{Change: Went(last), Gone: true, Elsewhere: elsewhere})
	}
}

func (StrayListed) applyTo(s *step) {
	if s.state == Unowned && s.cached == nil {
		s.state = Stray
		s.advance()
	}
}

// locate makes an object that we have Missing for as long as the cache lacks it.
func (s *step) locate() {
	switch {
	case s.state != Owned && s.state != Draining && s.state != Missing:
	case !sameObject(s.cached, s.owned.last):
		s.state = Missing
	case s.state == Missing:
		s.state = Owned
	}
}

func (e Found) applyTo(s *step) {
	s.turn = working
	if s.erasure != nil && s.cached == nil && e.AsOf == "" {
		s.followErasure(e.Copy)
	}
	switch {
	case e.LookBack:
		s.lookedBack(e)
	case s.state == Vanished && e.AsOf == "":
		s.advance() // It was read for another purpose, before it vanished.
	case s.state == Vanished && !sameObject(e.Copy, s.dropped.Last):
		s.do(Decide{Question: Adopt})
	case s.state == Vanished:
		s.skipLastCalls()
	case s.state == Missing && !sameObject(e.Copy, s.owned.last):
		s.deleted()
		s.advance()
	case s.state == Stray && (e.Copy == nil || !s.kind.Marked(e.Copy)):
		s.state = Unowned
		s.advance()
	case s.state == Missing, s.state == Stray:
		s.do(Decide{Question: Preview, Copy: e.Copy, Fit: e.Fit})
	default:
		s.retryOnLiveCopy(e.Copy)
	}
}

// previewed deals with an object that exists, and is not in the cache.
func (s *step) previewed(d Decided) {
	action, outside := d.Verdict.Action, d.Fit != Fits
	ours := action == decision.Reconcile || action == decision.Repair || action == decision.Release
	switch {
	case s.state == Stray && action == decision.PutBack:
		s.patch(d)
	case s.state == Stray && action == decision.Ignore && outside && s.erasure != nil:
		s.idle() // Its partition may come here while its holder still has time to put the marks back.
	case s.state == Stray && (action == decision.Ignore || !outside):
		// It is somebody else's, or on its way into the cache.
		s.state = Unowned
		s.advance()
	case ours && d.Fit == WrongLabels && s.kind.RestoreLabels:
		d.Verdict.Action = Restore
		s.patch(d)
	case outside && ours && s.state == Stray:
		d.Verdict.Action, d.Verdict.Reason = Disown, "it has left the operator's filter"
		s.patch(d)
	case outside && (ours || (action == decision.Claim && s.state == Missing && !s.kind.RestoreLabels)):
		s.do(Decide{Question: Leave, Copy: d.Copy})
	case action == decision.Reconcile:
		s.idle()
	default:
		s.do(Decide{Question: Next, Copy: d.Copy})
	}
}

// checkIfDeleted finds out whether an object was deleted while our environment was
// the last to have had it: it still had our claim, or had not changed since we
// took that off.
func (s *step) checkIfDeleted() {
	d := s.dropped
	ours := s.kind.claimOf(d.Last) == d.OurClaim || (s.handover != nil && s.handover.released == d.version)
	// If a list found it missing, the event has no version of its own to read at.
	if !ours || d.Last.GetResourceVersion() == d.version {
		s.skipLastCalls()
		return
	}
	// A read of the present would not do. The object may have left a selector,
	// and been deleted later under another owner, who then makes the last calls.
	s.request(Read{AsOf: d.Last.GetResourceVersion()})
}

// skipLastCalls leaves Vanished with no last calls.
func (s *step) skipLastCalls() {
	last := s.dropped.Last
	s.dropped = nil
	s.letGo(last)
}
