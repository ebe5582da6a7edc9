package engine

import (
	"errors"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"envshard.dev/envshard/internal/protocol/decision"
)

// This file follows the verdicts: it claims, catches up, repairs and releases.

var errTransformed = errors.New("the cache's Transform hides the object's route or finalizers: have it keep them")

func (d Decided) applyTo(s *step) {
	switch d.Question {
	case Preview:
		s.previewed(d)
	case LastCalls, Adopt:
		s.followLastCalls(d.Verdict.Action)
	case Leave:
		if d.Verdict.Action == decision.Wait {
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
	if d.Verdict.Action == decision.Claim && s.lookBack.due(d.View) {
		s.request(Read{AsOf: s.lookBack.version, LookBack: true})
		return
	}
	switch d.Verdict.Action {
	case decision.Claim, decision.Repair, decision.PutBack, decision.Release, decision.Unlabel, decision.StartQuarantine, decision.EndPause:
		s.patch(d)
	case decision.CatchUp:
		if s.turn == noWorker && s.actedInEpoch != d.Epoch {
			s.do(AwaitCache{CatchUp{d.Epoch}, s.priority()})
		} else {
			s.request(CatchUp{d.Epoch})
		}
	case decision.Relinquish:
		s.release()
	case decision.Admit, decision.Reconcile:
		s.actedInEpoch, s.handover = d.Epoch, nil
		s.acquire(d.Copy)
		if p := d.Verdict.Pause; p != nil && !p.Until.IsZero() {
			s.wake(p.Until.Sub(time.Unix(0, int64(s.now.Wall))))
		}
		if d.Verdict.Action == decision.Admit {
			s.owned.due, s.owned.followersDue = s.kind.All, true
		}
		s.enqueueDue()
		s.idle()
	case decision.Wait:
		if s.state == Owned && d.Verdict.Route.Environment != s.kind.Config.Environment {
			s.state = Draining
		}
		if d.Object.Erasure != nil {
			s.wake(s.kind.Config.LeaseDuration / 8) // No event announces that its time is up.
		}
		s.idle()
	case decision.Ignore:
		s.urgent = false
		s.idle()
	}
}

// timeHandover notes when an object that has our claim was first seen to be routed elsewhere.
func (s *step) timeHandover(v decision.Verdict) {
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
	if v.Problem == decision.UnknownEnvironment || v.Problem == decision.AbsentEnvironment {
		problem.Wanted = v.Route.Environment
	}
	if s.problem == nil || *s.problem != problem {
		s.problem = new(problem)
		// A loan begins before the borrower's operator does, and "envshard borrow" says that it waits.
		if v.Problem == decision.AbsentEnvironment && v.Route.Source == decision.FromLoan {
			return
		}
		s.do(Report{Copy: d.Copy, Err: errors.New(d.View.Explain(d.Object, v)), Problem: v.Problem})
	}
}

func (e CaughtUp) applyTo(s *step) {
	if s.actedInEpoch = e.Epoch; s.turn == awaiting {
		s.turn = working
	}
	if e.Copy == nil || (s.cached != nil && !sameObject(e.Copy, s.cached)) {
		s.idle() // It is gone, and the cache is about to say so.
		return
	}
	s.saw(decision.CatchUp, e.Copy.GetResourceVersion())
	s.advance()
}

func (s *step) patch(d Decided) {
	patch := Patch{Decided: d}
	if h := s.owned; h != nil {
		if wait := h.repairs.Wait(s.now); wait > 0 && !s.erasedInWork() {
			s.wake(wait)
			s.idle()
			return
		}
		patch.Labels = h.last.GetLabels()
	}
	if s.handover != nil && d.Verdict.Action == decision.Release {
		patch.Waited = s.now.AtLeast(s.handover.began)
	}
	if d.Copy == s.cached && d.Copy.GetResourceVersion() == s.refused {
		s.request(Read{}) // The same patch would be turned down again.
	} else if s.request(patch) {
		s.actedInEpoch, s.claimSent = d.Epoch, s.claimSent || d.Verdict.Action == decision.Claim
	}
}

// erasedInWork reports whether an erasure came with a reconcile, or with a change that needs one.
// Some operators erase the marks with every update, which is no war and must not slow them down.
func (s *step) erasedInWork() bool {
	return s.erasure != nil && (s.owned.called || s.owned.due != 0)
}

// retryOnLiveCopy finds out why the server turned a patch down as stale. Either
// the cache is behind, or the author's Transform has changed what it holds.
func (s *step) retryOnLiveCopy(live metav1.Object) {
	switch {
	case s.owned != nil && sameObject(live, s.owned.last) && s.kind.claimOf(live) != s.owned.claim && !s.kind.keys().Erased(live):
		s.do(Decide{Question: Next, Copy: live}) // Stop its reconciles, without waiting for the cache.
	case live == nil || s.cached == nil || live.GetResourceVersion() != s.cached.GetResourceVersion():
		s.idle() // The cache owes us an event.
	case !s.kind.sameOwnership(live, s.cached):
		s.fail(errTransformed)
	default:
		s.do(Decide{Question: Next, Copy: live})
	}
}

func (e Patched) applyTo(s *step) {
	s.turn = working
	if h := s.owned; h != nil {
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
		e.Action = decision.Release
		if s.state == Stray {
			s.state = Unowned
		}
	case decision.Claim:
		// It is ours from here, even if it is deleted before the cache shows the claim.
		s.acquire(e.Stored)
	case decision.Release:
		s.handover = &handover{began: s.now, released: version}
	}
	if s.saw(e.Action, version); e.Action == decision.Claim {
		s.do(OpenAccess{s.progress.epoch})
	}
	s.advance()
}
