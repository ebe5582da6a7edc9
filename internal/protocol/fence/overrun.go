package fence

import (
	"context"
	"errors"
	"slices"
	"time"

	"envshard.dev/envshard/lease"
)

// Under leader election old work ends before new work begins, because a leader that loses its
// Lease exits. An instance stays, but only if its work ends when it is told to. This file
// decides when it has not, and fences the writes that carry no reconcile's context.

// ErrOverrun says that work goes on which a peer is about to begin too. Only the end of the process can stop it.
var ErrOverrun = errors.New("the instance has lost its Lease, and has work that does not stop when its context is cancelled. " +
	"Exit now, as after losing a leader election: a peer is about to begin the same work")

// overrunGrace is how long cancelled work gets to end. A Lease lapses at 85% of its duration, and
// with the drift of clocks a peer can begin at 90%. The member needs 1% to notice the lapse.
func overrunGrace(duration time.Duration) time.Duration { return duration * 4 / 100 }

// Overruns reports whether work has outlasted the right to do it. lapsed says that the Lease itself
// has lapsed. A suspension does not count: the member keeps its Lease then, so no peer can begin.
func (s *State) Overruns(lapsed bool, now lease.Instant) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	grace, lapsed := overrunGrace(s.duration), lapsed && s.lapsed
	for a := range s.awaitingTimeout {
		if a.phase == Evicted && a.running > 0 && now.AtLeast(a.revokedAt) >= grace {
			return true
		}
	}
	if forbidden := (lapsed && s.hasWork()) || (s.leaderTasks > 0 && !s.view.Leader()); !forbidden {
		s.overrunningSince = nil
	} else if s.overrunningSince == nil {
		s.overrunningSince = new(now)
	}
	return s.overrunningSince != nil && now.AtLeast(*s.overrunningSince) >= grace
}

func (s *State) hasWork() bool {
	return s.leaderTasks > 0 || slices.ContainsFunc(s.reconciles[:], func(n int32) bool { return n > 0 })
}

// HasWork reports whether a reconcile runs, or work of the leader's.
func (s *State) HasWork() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.hasWork()
}

// BeginLeading starts work that only the leader may do, if the instance leads now. Until end is
// called the member keeps its Lease, even when it leaves. If it loses that first, it overruns.
// valid ends at the next lapse. Without leadership, later is closed when it is worth asking again.
func (s *State) BeginLeading(now lease.Instant) (valid context.Context, end func(), later <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.view.Leader() || !s.view.Working() || s.lapsed || s.check(now) != nil {
		return nil, nil, s.nextUpdate()
	}
	s.leaderTasks++
	return s.untilLapse, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.leaderTasks--; s.leaderTasks == 0 && !s.view.Working() {
			s.wakeMember()
		}
	}, nil
}

// BeginLeaderReconcile is [State.BeginLeading] for one reconcile. If the process is killed
// before end, the next leader waits, because the reconcile may have sent something with any client.
func (s *State) BeginLeaderReconcile(now lease.Instant) (valid context.Context, end func(), later <-chan struct{}) {
	valid, endLeading, later := s.BeginLeading(now)
	if later != nil {
		return nil, nil, later
	}
	count := func(delta int) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.countLeaderWork(delta)
	}
	count(+1)
	return valid, func() {
		count(-1)
		endLeading()
	}, nil
}

// Leads reports whether work runs that [State.BeginLeading] has started.
func (s *State) Leads() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.leaderTasks > 0
}

// Engage turns the fence on for writes whose context has no permit. The member turns it on when it
// begins to work, and off only after it has released its Lease. A Lease that was lost leaves it on.
func (s *State) Engage(engaged bool) { s.engaged.Store(engaged) }

// InstancePermit returns the permit of a write that has no other: it is good while the Lease is.
// It is nil before the instance works and after it has left, when leader election would not
// stop a write either.
func (s *State) InstancePermit() *WritePermit {
	if !s.engaged.Load() {
		return nil
	}
	return &WritePermit{fence: s}
}

// noteUnknownWriteAnywhere is for a write whose outcome is unknown, and that carried no reconcile's context.
// It may have been any running reconcile's. It needs the lock.
func (s *State) noteUnknownWriteAnywhere(now lease.Instant) {
	s.each(s.busyPartitions, func(a *Access) {
		if a.running > 0 {
			a.noteUnknownWrite(now)
		}
	})
}
