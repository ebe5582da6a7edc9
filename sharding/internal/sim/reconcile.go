package sim

import (
	"slices"
	"time"

	"envshard.dev/envshard/sharding"
)

// A reconcile is one call of the operator's code: it works for a while, and
// then writes the status or cleans up.
type reconcile struct {
	p    *process
	pass *sharding.Pass
	copy *object
	// serial orders reconciles by their beginning.
	serial int
	// stubborn ignores its context. working is false once it has begun to write.
	stubborn, working bool
}

// request puts the object in the operator's work queue.
func (s *steward) request() {
	if !s.due && s.reconciling == nil {
		s.later(s.between(0, 5*time.Millisecond), s.begin)
	}
	s.due = true
}

func (s *steward) begin() {
	s.due = false
	o := s.cached
	if s.departed {
		o = s.held
	}
	if s.held == nil || s.dismissed {
		return
	}
	if o == nil || o.UID != s.held.UID {
		s.skipped = true
		return
	}
	pass := s.custody.Begin(s.clock())
	if pass == nil {
		return
	}
	r := &reconcile{p: s.process, pass: pass, copy: o, serial: s.Counts.Reconciles, stubborn: s.work > 0 || s.oneIn(3), working: true}
	s.reconciling = r
	if s.departed {
		s.logf("%s makes the last calls for %s", s.name, o.Name)
		s.later(50*time.Millisecond, func() {
			o.life.cleaned = o.life.cleaned || pass.Err() == nil
			if s.departed && s.held == o && pass.Err() == nil {
				s.dismissed = true
				s.enqueue()
			}
			s.end(r, false)
		})
		r.working = false
		return
	}
	s.logf("%s reconciles %s at version %d", s.name, o.Name, o.revision)
	s.began(r)
	work := s.work
	if work == 0 {
		work = s.between(0, [...]time.Duration{200 * time.Millisecond, 3 * time.Second, 3 * time.Second, 12 * time.Second}[s.random.IntN(4)])
	}
	s.later(work, func() { s.conclude(r) })
}

// pollReconcile ends a reconcile whose context was cancelled, if it cares.
func (s *steward) pollReconcile() {
	if r := s.reconciling; r != nil && r.working && !r.stubborn && r.pass.Err() != nil {
		r.working = false
		s.end(r, true)
	}
}

func (s *steward) conclude(r *reconcile) {
	if !r.working {
		return
	}
	r.working = false
	o, done := r.copy, func(_ *object, err error) { s.end(r, err != nil) }
	status := func(next *object) bool {
		next.observed = o.Generation
		return next.UID == o.UID
	}
	switch {
	case o.DeletionTimestamp != nil && slices.ContainsFunc(o.Finalizers, s.keys.OwnsFinalizer):
		if s.busy && s.oneIn(3) {
			s.end(r, true) // The cleanup failed.
			return
		}
		o.life.cleaned = true
		s.Counts.Cleanups++
		if o.Annotations[s.keys.Claim] != s.view.Claim() {
			s.end(r, true)
			return
		}
		s.send(r.pass, o, r, patching(sharding.FinalizePatch(s.describe(o))), done)
	case o.DeletionTimestamp != nil, !s.busy && o.observed == o.Generation:
		s.end(r, false)
	case s.busy && s.work == 0 && s.oneIn(10):
		// It returns, and leaves a goroutine behind to write.
		s.end(r, true)
		s.later(s.between(0, 3*time.Second), func() { s.send(r.pass, o, r, status, func(*object, error) {}) })
	default:
		s.send(r.pass, o, r, status, done)
	}
}

func (s *steward) end(r *reconcile, retry bool) {
	r.copy.life.ended(r)
	r.pass.End(s.clock())
	s.reconciling = nil
	if s.due {
		s.due = false
		s.request()
	} else if retry || s.busy {
		s.later(s.between(100*time.Millisecond, 1500*time.Millisecond), s.request)
	}
}
