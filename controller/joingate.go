package controller

import (
	"errors"
	"sync"

	"envshard.dev/envshard/controller/internal/election"
	"envshard.dev/envshard/sharding"
)

var (
	errStarting = errors.New("the caches have not synced")
	errElection = errors.New("the leader election Lease cannot be read or renewed")
)

// A joinGate keeps an instance out of its environment for as long as it could
// not do its share of the work, or a process without envshard is doing it all.
type joinGate struct {
	member *sharding.Member

	mu sync.Mutex
	// startupErr says why start-up has not finished. It is nil once it has.
	startupErr error
	// election is the latest state of the operator's old election Lease.
	election election.State
	// lastKnown is the latest that was not Unknown, if there has been one.
	lastKnown election.State
}

func (g *joinGate) init(member *sharding.Member, hasElectionLease bool) {
	g.member = member
	if !hasElectionLease {
		g.election = election.Clear
	}
	g.setStartupErr(errStarting)
}

func (g *joinGate) setStartupErr(err error) { g.update(func() { g.startupErr = err }) }

func (g *joinGate) setElection(state election.State) { g.update(func() { g.election = state }) }

// update makes a change under the lock, and tells the member what follows from it.
func (g *joinGate) update(change func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	change()
	if g.election != election.Unknown {
		g.lastKnown = g.election
	}
	g.member.StandBy(g.startupErr != nil || g.lastKnown != election.Clear)
	// While the election Lease cannot be read, stop working but stay a member.
	// Leaving would hand leadership to a peer, and a manager that loses it exits.
	g.member.Suspend(g.election == election.Unknown)
}

// ready returns why the readiness probe should fail, or nil.
func (g *joinGate) ready() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case g.startupErr != nil:
		return g.startupErr
	case g.election == election.Taken:
		// A rolling update stops the process that holds the election Lease only
		// once this one is ready. If each waited for the other, it would hang.
		return nil
	case g.election == election.Unknown:
		return errElection
	case g.member.WaitsForOthers():
		return nil
	default:
		return g.member.View().Ready()
	}
}
