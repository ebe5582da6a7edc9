package sharding

import (
	"slices"
	"time"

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
	Profile   Profile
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
	State lease.State
	Role  Role
	// Silence is for how long its Lease has been seen unchanged.
	Silence, Duration    time.Duration
	Version, Host        string
	Partitions, Draining Set
	// Load has the milliseconds of reconciles a second in each partition that is not idle.
	Load map[Partition]int
	// Controllers counts the sharded controllers that it runs.
	Controllers int
	Health
	// Stall says why it cannot work, if that has lasted.
	Stall Stall
	// Drained says that somebody has asked for it to have no partitions.
	Drained bool
	// These say that its release knows of a [Pause], of [Roster.Drain] and of a [Canary] with a plan.
	CanPause, CanDrain, CanRollOut bool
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
		if !e.exists() {
			continue
		}
		described := Environment{
			Name: e.name, Presence: e.presence(now), Term: e.record.Term, Leader: e.lease.Holder,
			Profile: e.record.Profile, Crashed: r.crashed(e, now), Unreadable: e.unreadable,
		}
		for _, i := range e.instances {
			record, _ := i.Record()
			s, _ := e.record.Table.assignmentOf(i.id)
			described.Instances = append(described.Instances, Instance{
				ID: i.id, State: i.State(now), Role: i.record.Role,
				Silence: i.Silence(now), Duration: record.Duration,
				Version: i.record.Version, Host: i.record.Host, Controllers: i.record.Controllers,
				Partitions: s.Partitions, Draining: s.Draining, Load: i.record.Load, Unreadable: i.unreadable,
				Health: i.record.Health, Stall: i.record.Stall, Drained: slices.Contains(e.record.Drained, i.id),
				CanPauseAll: slices.Contains(i.record.Can, pausingAll), PausesHeard: i.record.PausesHeard,
				CanPause: slices.Contains(i.record.Can, "pause"), CanDrain: slices.Contains(i.record.Can, "drain"),
				CanRollOut: slices.Contains(i.record.Can, rollouts),
			})
		}
		all = append(all, described)
	}
	return all
}

func (e *environment) exists() bool { return e.lease.Version != "" || len(e.instances) > 0 }
