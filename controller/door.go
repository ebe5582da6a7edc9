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

// A door keeps a member standing by for as long as there is a reason to.
type door struct {
	member *sharding.Member

	mu       sync.Mutex
	obstacle error
	election election.State
	// admitted says that the last state that was known is Clear.
	admitted bool
}

func (d *door) init(member *sharding.Member, guarded bool) {
	d.member = member
	if !guarded {
		d.election = election.Clear
	}
	d.block(errStarting)
}

func (d *door) block(obstacle error) { d.change(func() { d.obstacle = obstacle }) }

func (d *door) elect(state election.State) { d.change(func() { d.election = state }) }

func (d *door) change(change func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	change()
	if d.election != election.Unknown {
		d.admitted = d.election == election.Clear
	}
	d.member.StandBy(d.obstacle != nil || !d.admitted)
	// To leave over an outage would change the leader, and end its process.
	d.member.Suspend(d.election == election.Unknown)
}

func (d *door) ready() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case d.obstacle != nil:
		return d.obstacle
	case d.election == election.Taken:
		// A rolling update stops the old process only once we are ready.
		return nil
	case d.election == election.Unknown:
		return errElection
	default:
		return d.member.View().Ready()
	}
}

// heed takes news of the old election Lease.
func (m *shardedManager) heed(state election.State) {
	m.door.elect(state)
	m.singletons.giveWay(state == election.Taken)
}
