package roster

import (
	"slices"
	"time"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/liveness"
	"envshard.dev/envshard/lease"
)

// An Environment is one environment as its Leases show it.
type Environment struct {
	Name     string
	Presence Presence
	// Term is empty if the last one was ended.
	Term   string
	Leader string
	// Profile is zero if the environment has no readable Lease.
	Profile   format.Profile
	Instances []Instance
	// Crashed has the identities of those that stopped renewing their Lease while they
	// worked, in the last 60 lease durations.
	Crashed []string
	// Unreadable says what is wrong with the environment's Lease, if anything.
	Unreadable error
}

// An Instance is one process as its Lease shows it.
type Instance struct {
	ID    string
	State liveness.State
	Role  format.Role
	// Silence is for how long its Lease has been seen unchanged.
	Silence, Duration    time.Duration
	Version, Host        string
	Partitions, Draining format.Set
	// Load has the milliseconds of reconciles a second in each partition that is not idle.
	Load map[format.Partition]int
	// Controllers counts the sharded controllers that it runs.
	Controllers int
	format.Health
	// Stall says why it cannot work, if that has lasted.
	Stall format.Stall
	// Drained says that somebody has asked for it to have no partitions.
	Drained bool
	// CanRollOut says that its release knows of a [format.Canary] with a plan.
	CanRollOut bool
	// CanPauseAll says that it knows of [Roster.Pauses], and PausesHeard is the version by which it goes.
	CanPauseAll bool
	PausesHeard string
	// Unreadable says what is wrong with the instance's Lease, if anything.
	Unreadable error
}

// Environments describes the environments that have any Lease, sorted by name.
// Version, Host and Profile are whatever the Leases' writers put there.
func (r *Roster) Environments(now lease.Instant) []Environment {
	var all []Environment
	for _, e := range r.environments {
		if !e.Exists() {
			continue
		}
		described := Environment{
			Name: e.Name, Presence: e.Presence(now), Term: e.Data.Term, Leader: e.Lease.Holder,
			Profile: e.Data.Profile, Crashed: r.crashed(e, now), Unreadable: e.Unreadable,
		}
		for _, i := range e.Instances {
			record, _ := i.Record()
			s, _ := e.Data.Table.AssignmentOf(i.ID)
			described.Instances = append(described.Instances, Instance{
				ID: i.ID, State: i.State(now), Role: i.Data.Role,
				Silence: i.Silence(now), Duration: record.Duration,
				Version: i.Data.Version, Host: i.Data.Host, Controllers: i.Data.Controllers,
				Partitions: s.Partitions, Draining: s.Draining, Load: i.Data.Load, Unreadable: i.Unreadable,
				Health: i.Data.Health, Stall: i.Data.Stall, Drained: slices.Contains(e.Data.Drained, i.ID),
				CanPauseAll: slices.Contains(i.Data.Can, format.CanPauseAll), PausesHeard: i.Data.PausesHeard,
				CanRollOut: slices.Contains(i.Data.Can, format.CanRollOut),
			})
		}
		all = append(all, described)
	}
	return all
}
