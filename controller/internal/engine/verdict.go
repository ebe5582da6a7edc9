package engine

import (
	"errors"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"envshard.dev/envshard/sharding"
)

// This file follows the verdicts: it claims, catches up, repairs and releases.

var errTransformed = errors.New("the cache's Transform hides the object's route or finalizers: have it keep them")

func (d Decided) applyTo(s *step) {
	switch d.Question {
	case Preview:
		s.previewed(d)
	case LastCalls, Adopt:
		s.lastCalls(d.Verdict.Action)
	case Leave:
		if d.Verdict.Action == sharding.Wait {
			s.idle()
		} else {
			s.release()
		}
	case Next:
		s.noteProblem(d)
		s.timeHandover(d.Verdict)
		s.noteRefusal(d.Verdict)
		s.follow(d)
	}
}

func (s *step) follow(d Decided) {
	switch d.Verdict.Action {
	case sharding.Claim, sharding.Repair, sharding.PutBack, sharding.Release, sharding.Unlabel, sharding.StartQuarantine, sharding.EndPause:
		s.patch(d)
	case sharding.CatchUp:
		if s.turn == noWorker && s.actedInTenure != d.Tenure {
			s.do(AwaitCache{CatchUp{d.Tenure}, s.priority()})
		} else {
			s.request(CatchUp{d.Tenure})
		}
	case sharding.Relinquish:
		s.release()
	case sharding.Admit, sharding.Reconcile:
		s.actedInTenure, s.handover = d.Tenure, nil
		s.acquire(d.Copy)
		if p := d.Verdict.Pause; p != nil && !p.Until.IsZero() {
			s.wake(p.Until.Sub(time.Unix(0, int64(s.now.Wall))))
		}
		if d.Verdict.Action == sharding.Admit {
			s.holding.due, s.holding.followersDue = s.kind.All, true
		}
		s.enqueueDue()
		s.idle()
	case sharding.Wait:
		if s.state == Owned && d.Verdict.Route.Environment != s.kind.Config.Environment {
			s.state = Draining
		}
		if d.Object.Erasure != nil {
			s.wake(s.kind.Config.LeaseDuration / 8) // No event announces that its time is up.
		}
		s.idle()
	case sharding.Ignore:
		s.urgent = false
		s.idle()
	}
}

// timeHandover notes when an object that has our claim was first seen to be routed elsewhere.
func (s *step) timeHandover(v sharding.Verdict) {
	switch self := s.kind.Config.Environment; {
	case s.handover != nil && s.handover.released != "":
	case v.Holder != self || v.Route.Environment == self:
		s.handover = nil
	case s.handover == nil:
		s.handover = &handover{began: s.now}
	}
}

// noteProblem reports a problem when it begins. Every environment sees it, and
// one voice is enough: that of the default, or of the one that the route names.
func (s *step) noteProblem(d Decided) {
	v, config := d.Verdict, s.kind.Config
	if v.Problem != "" && terminating(d.Copy) {
		s.wake(pollEvery) // Its orphan grace is running.
	}
	if v.Problem == "" || (!config.IsDefault() && config.Environment != v.Route.Environment) {
		s.problem = nil
		return
	}
	problem := Problem{Reason: v.Problem, Route: v.Route.Text}
	if v.Problem == sharding.UnknownEnvironment || v.Problem == sharding.AbsentEnvironment {
		problem.Wanted = v.Route.Environment
	}
	if s.problem == nil || *s.problem != problem {
		s.problem = new(problem)
		// A loan begins before the borrower's operator does, and "envshard borrow" says that it waits.
		if v.Problem == sharding.AbsentEnvironment && v.Route.Source == sharding.FromLoan {
			return
		}
		s.do(Report{Copy: d.Copy, Err: errors.New(d.View.Explain(d.Object, v)), Problem: v.Problem})
	}
}

func (e CaughtUp) applyTo(s *step) {
	if s.actedInTenure = e.Tenure; s.turn == awaiting {
		s.turn = working
	}
	if e.Copy == nil || (s.cached != nil && !sameObject(e.Copy, s.cached)) {
		s.idle() // It is gone, and the cache is about to say so.
		return
	}
	s.do(Saw{sharding.CatchUp, e.Copy.GetResourceVersion()})
	s.advance()
}

func (s *step) patch(d Decided) {
	patch := Patch{Decided: d}
	if h := s.holding; h != nil {
		if wait := h.repairs.Wait(s.now); wait > 0 && !s.erasedInWork() {
			s.wake(wait)
			s.idle()
			return
		}
		patch.Labels = h.last.GetLabels()
	}
	if s.handover != nil && d.Verdict.Action == sharding.Release {
		patch.Waited = s.now.AtLeast(s.handover.began)
	}
	if d.Copy == s.cached && d.Copy.GetResourceVersion() == s.refused {
		s.request(Read{}) // The same patch would be turned down again.
	} else if s.request(patch) {
		s.actedInTenure, s.claimSent = d.Tenure, s.claimSent || d.Verdict.Action == sharding.Claim
	}
}

// erasedInWork reports whether an erasure came with a reconcile, or with a change that needs one.
// Some operators erase the marks with every update, which is no war and must not slow them down.
func (s *step) erasedInWork() bool {
	return s.erasure != nil && (s.holding.called || s.holding.due != 0)
}

// retryOnLiveCopy finds out why the server turned a patch down as stale. Either
// the cache is behind, or the author's Transform has changed what it holds.
func (s *step) retryOnLiveCopy(live metav1.Object) {
	switch {
	case s.holding != nil && sameObject(live, s.holding.last) && s.kind.claimOf(live) != s.holding.claim && !s.kind.keys().Erased(live):
		s.do(Decide{Question: Next, Copy: live}) // Stop its reconciles, without waiting for the cache.
	case live == nil || s.cached == nil || live.GetResourceVersion() != s.cached.GetResourceVersion():
		s.idle() // The cache owes us an event.
	case !s.kind.sameOwnership(live, s.cached):
		s.fail(errTransformed)
	default:
		s.do(Decide{Question: Next, Copy: live})
	}
}

// refuse counts a patch that the API server did not store as it was sent, and reports
// whether that is a problem by now. A patch that has lost a race can get the same answer,
// but not again and again.
func (s *step) refuse(err error) (reported bool) {
	if s.refusals = min(s.refusals+1, lastingRefusals); s.refusals < lastingRefusals || s.cached == nil {
		return false
	}
	s.do(Report{Copy: s.cached, Err: err, Problem: sharding.WriteRefused})
	s.do(Refused{})
	return true
}

// noteRefusal takes what a verdict says of patches that the API server refuses.
func (s *step) noteRefusal(v sharding.Verdict) {
	if v.Reserved || v.RetryIn > 0 {
		// Somebody may have worked on it, and left no claim to show for that.
		s.claimsSeen = earlierClaim
	}
	if v.RetryIn > 0 {
		s.wake(v.RetryIn)
	} else if v.Action == sharding.Admit || v.Action == sharding.Reconcile || v.Action == sharding.Ignore {
		s.refusals = 0
	}
}

func (e Patched) applyTo(s *step) {
	s.turn = working
	if h := s.holding; h != nil {
		if !s.erasedInWork() {
			h.repairs.Spend(s.now)
		}
		h.called = false
	}
	if e.Undone != nil {
		s.refuse(e.Undone)
	}
	version := e.Stored.GetResourceVersion()
	switch e.Action {
	case Restore:
		s.idle() // The cache is about to show it again.
		return
	case Disown:
		e.Action = sharding.Release
		if s.state == Stray {
			s.state = Unowned
		}
	case sharding.Claim:
		// It is ours from here, even if it is deleted before the cache shows the claim.
		s.acquire(e.Stored)
	case sharding.Release:
		s.handover = &handover{began: s.now, released: version}
	}
	s.do(Saw{e.Action, version})
	s.advance()
}
