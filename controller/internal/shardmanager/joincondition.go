package shardmanager

import (
	"errors"
	"sync"

	"envshard.dev/envshard/controller/internal/election"
	"envshard.dev/envshard/internal/protocol/member"
)

var (
	errStarting = errors.New("the caches have not synced")
	errElection = errors.New("the leader election Lease cannot be read or renewed")
)

// A joinCondition keeps an instance out of its environment for as long as it could
// not do its share of the work, or a process without envshard is doing it all.
type joinCondition struct {
	member *member.Member

	mu sync.Mutex
	// startupErr says why start-up has not finished. It is nil once it has.
	startupErr error
	// election is the latest state of the operator's old election Lease.
	election election.State
	// lastKnown is the latest that was not Unknown, if there has been one.
	lastKnown election.State
}

func newJoinCondition(member *member.Member, hasElectionLease bool) *joinCondition {
	j := &joinCondition{member: member}
	if !hasElectionLease {
		j.election = election.Clear
	}
	j.setStartupErr(errStarting)
	return j
}

func (j *joinCondition) setStartupErr(err error) { j.update(func() { j.startupErr = err }) }

func (j *joinCondition) setElection(state election.State) { j.update(func() { j.election = state }) }

// update makes a change under the lock, and tells the member what follows from it.
func (j *joinCondition) update(change func()) {
	j.mu.Lock()
	defer j.mu.Unlock()
	change()
	if j.election != election.Unknown {
		j.lastKnown = j.election
	}
	j.member.StandBy(j.startupErr != nil || j.lastKnown != election.Clear)
	// While the election Lease cannot be read, stop working but stay a member.
	// Leaving would hand leadership to a peer, and a manager that loses it exits.
	j.member.Suspend(j.election == election.Unknown)
}

// ready returns why the readiness probe should fail, or nil.
func (j *joinCondition) ready() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	switch {
	case j.startupErr != nil:
		return j.startupErr
	case j.election == election.Taken:
		// A rolling update stops the process that holds the election Lease only
		// once this one is ready. If each waited for the other, it would hang.
		return nil
	case j.election == election.Unknown:
		return errElection
	case j.member.WaitsForOthers():
		return nil
	default:
		return j.member.View().Ready()
	}
}
