package sharding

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

// overruns reports whether work has outlasted the right to do it. lapsed says that the Lease
// really has: a suspended member keeps its Lease, so no peer can begin.
func (g *gate) overruns(lapsed bool, now lease.Instant) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	grace, lapsed := overrunGrace(g.duration), lapsed && g.lapsed
	for c := range g.awaitingTimeout {
		if c.stage == evicted && c.running > 0 && now.AtLeast(c.revokedAt) >= grace {
			return true
		}
	}
	if inTheWrong := (lapsed && g.hasWork()) || (g.leaderTasks > 0 && !g.view.leader); !inTheWrong {
		g.overrunningSince = nil
	} else if g.overrunningSince == nil {
		g.overrunningSince = new(now)
	}
	return g.overrunningSince != nil && now.AtLeast(*g.overrunningSince) >= grace
}

func (g *gate) hasWork() bool {
	return g.leaderTasks > 0 || slices.ContainsFunc(g.reconciles[:], func(n int32) bool { return n > 0 })
}

// HasWork reports whether a reconcile runs, or work of the leader's.
func (m *Member) HasWork() bool {
	m.gate.mu.Lock()
	defer m.gate.mu.Unlock()
	return m.gate.hasWork()
}

// BeginLeading starts work that only the leader may do, if the instance leads now. Until end is
// called the member keeps its Lease, even when it leaves. If it loses that first, it overruns.
// valid ends at the next lapse. Without leadership, later is closed when it is worth asking again.
func (m *Member) BeginLeading(now lease.Instant) (valid context.Context, end func(), later <-chan struct{}) {
	g := m.gate
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.view.leader || !g.view.working || g.lapsed || g.check(now) != nil {
		return nil, nil, g.nextUpdate()
	}
	g.leaderTasks++
	return g.untilLapse, func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		if g.leaderTasks--; g.leaderTasks == 0 && !g.view.working {
			g.wakeMember()
		}
	}, nil
}

func (g *gate) leads() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.leaderTasks > 0
}

// engage says whether the instance has taken up work, and has not given that back in order.
func (g *gate) engage(engaged bool) { g.engaged.Store(engaged) }

// InstancePass returns the pass of a write that has no other: it is good while the Lease is.
// It is nil before the instance works and after it has left, when leader election would not
// stop a write either.
func (m *Member) InstancePass() *Pass {
	if !m.gate.engaged.Load() {
		return nil
	}
	return &Pass{gate: m.gate}
}

// doubtAll is for a write whose outcome is unknown, and whose reconcile is too. It needs the lock.
func (g *gate) doubtAll(now lease.Instant) {
	g.each(g.busyPartitions, func(c *Custody) {
		if c.running > 0 {
			c.doubt(now)
		}
	})
}
