package roster

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/liveness"
	"envshard.dev/envshard/lease"
)

// An EnvironmentLease is an environment's Lease, with those of its instances.
type EnvironmentLease struct {
	Name string
	// Lease has only its name while the Lease does not exist.
	Lease lease.Record
	// Data is zero if the Lease is missing or unreadable.
	Data       format.EnvironmentRecord
	Unreadable error
	Instances  []*InstanceLease
	// Longest is the longest duration that any instance of it has had.
	Longest time.Duration
	// DeleteAt is when, on the monotonic clock, a leader will try to delete its Lease.
	// It is zero while the environment is in use.
	DeleteAt time.Duration
}

func (e *EnvironmentLease) find(id string) (int, bool) {
	return slices.BinarySearchFunc(e.Instances, id, func(i *InstanceLease, id string) int { return strings.Compare(i.ID, id) })
}

// Instance returns nil for an identity that is not known.
func (e *EnvironmentLease) Instance(id string) *InstanceLease {
	if at, found := e.find(id); found {
		return e.Instances[at]
	}
	return nil
}

func (e *EnvironmentLease) ensure(id string) *InstanceLease {
	at, found := e.find(id)
	if !found {
		e.Instances = slices.Insert(e.Instances, at, &InstanceLease{ID: id})
	}
	return e.Instances[at]
}

// InTable reports whether an instance has an assignment.
func (e *EnvironmentLease) InTable(i *InstanceLease) bool {
	_, assigned := e.Data.Table.AssignmentOf(i.ID)
	return assigned
}

// Exists reports whether the environment or any of its instances has a Lease.
func (e *EnvironmentLease) Exists() bool { return e.Lease.Version != "" || len(e.Instances) > 0 }

// Occupied reports whether any instance in the table may still be at work, because
// its Lease is not yet free.
func (e *EnvironmentLease) Occupied(now lease.Instant) bool {
	return slices.ContainsFunc(e.Instances, func(i *InstanceLease) bool { return e.InTable(i) && i.State(now) != liveness.Free })
}

// Rewritten returns the next version of the environment's Lease.
func (e *EnvironmentLease) Rewritten(leader string, record format.EnvironmentRecord) lease.Record {
	next := e.Lease
	next.Holder, next.Data = leader, format.Encode(record)
	return next
}

// IsDefault reports whether the environment's Lease says that it is the default.
func (e *EnvironmentLease) IsDefault() bool { return e.Data.Profile.DefaultEnvironment == e.Name }

// Moving returns the partitions that no working instance is to keep.
func (e *EnvironmentLease) Moving() format.Set {
	var settled format.Set
	for _, a := range e.Data.Table.Assignments {
		if i := e.Instance(a.ID); i != nil && i.Data.Role == format.Working {
			settled = settled.Union(a.Partitions)
		}
	}
	return settled.Complement()
}

// Reserved returns the keys that the environment's instances have reserved.
func (e *EnvironmentLease) Reserved(now lease.Instant) (keys string) {
	for _, i := range e.Instances {
		if i.Data.Reserved != "" && i.State(now) != liveness.Free {
			keys += " " + i.Data.Reserved
		}
	}
	return keys
}

// HasKeeper reports whether a live keeper keeps the environment present.
func (e *EnvironmentLease) HasKeeper(now lease.Instant) bool {
	return slices.ContainsFunc(e.Instances, func(i *InstanceLease) bool { return i.Keeps(now) })
}

// Drain returns the write that takes an instance's partitions away while it keeps
// running, or that undoes this. It lasts for as long as the instance has its identity.
func (r *Roster) Drain(environment, id string, drain bool) (lease.Request, error) {
	e := r.Environment(environment)
	// A drain outlasts the environment's term, so it can be undone without one.
	if e == nil || (drain && e.Instance(id) == nil) || (e.Data.Term == "" && !slices.Contains(e.Data.Drained, id)) {
		return lease.Request{}, fmt.Errorf("%s has no working instance %s", format.Quote(environment), format.Quote(id))
	}
	next := e.Data
	if next.Drained = slices.DeleteFunc(slices.Clone(next.Drained), func(other string) bool { return other == id }); drain {
		next.Drained = append(next.Drained, id)
	}
	return lease.Request{Record: e.Rewritten(e.Lease.Holder, next)}, nil
}
