package decision

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"time"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/roster"
	"envshard.dev/envshard/lease"
)

// A View is all that a decision about an object needs from the Leases. It
// never changes: a [Builder] makes a new one.
type View struct {
	viewState
	// epochs numbers each unbroken time for which the instance has had a
	// partition. Invariant: it is zero exactly for those not in owned.
	epochs       [format.PartitionCount]uint32
	environments []environmentView // sorted by name
	// loans says, for each keeper that has a Lease, whether it is live.
	loans []loanView
	// void has the unknown terms and keepers that a task has found to be gone.
	void map[Task]bool
	// suspects are those of the instance's own environment.
	suspects []format.Suspect
	canary   canaryView
	pauses   pausesView
}

// viewState is the comparable part of a View.
type viewState struct {
	// self is the name of the instance's own environment.
	self, defaultEnvironment, namespaceHash string
	id, term                                string
	// claim is self/term, or empty while there is no term.
	claim string
	// owned are the partitions to work on; retained adds those being drained.
	owned, retained format.Set
	// moving are those that no working instance has, or is to keep.
	moving          format.Set
	working, leader bool
	// follower says that another instance leads.
	follower bool
	// valid says that the instance is within its deadline.
	valid bool
	// leasesCurrent says that the Leases were read after the objects, so that a
	// keeper which they lack is gone.
	leasesCurrent bool
	// since is when the Leases were first listed.
	since       lease.Instant
	orphanGrace time.Duration
}

type environmentView struct {
	name, term string
	ended      []string
	presence   roster.Presence
	unreadable bool
	// older says that it runs only the release before this one, whose handovers look like erasures.
	older bool
	// partitionsDifferently says that it has an instance at work whose way to partition is not ours.
	partitionsDifferently bool
	// reserved has the keys of its instances' reservations.
	reserved string
	// absentSince counts only while presence is Absent.
	absentSince lease.Instant
}

type loanView struct {
	format.Reference
	live    bool
	borrows *roster.ScopeMatcher
}

func (v environmentView) equal(other environmentView) bool {
	return v.name == other.name && v.term == other.term && v.presence == other.presence &&
		v.unreadable == other.unreadable && v.older == other.older && v.partitionsDifferently == other.partitionsDifferently &&
		v.reserved == other.reserved && slices.Equal(v.ended, other.ended)
}

// environment returns what is known of an environment; one without Leases has
// been absent for as long as we have looked.
func (v *View) environment(name string) environmentView {
	at, found := slices.BinarySearchFunc(v.environments, name, func(e environmentView, name string) int { return cmp.Compare(e.name, name) })
	if !found {
		return environmentView{absentSince: v.since}
	}
	return v.environments[at]
}

// Identity returns the instance's identity, or "" while it has none.
func (v *View) Identity() string { return v.id }

// Self returns the name of the instance's environment.
func (v *View) Self() string { return v.self }

// DefaultEnvironment returns the name of the one that gets the objects with no route.
func (v *View) DefaultEnvironment() string { return v.defaultEnvironment }

// Term returns the environment's current term, or "" if it has none.
func (v *View) Term() string { return v.term }

// Valid reports whether the instance was within its deadline when the view was made.
func (v *View) Valid() bool { return v.valid }

// Working reports whether the instance takes partitions: it has joined, and is not leaving.
func (v *View) Working() bool { return v.working }

// Suspects returns the environment's objects that were being reconciled in a crash.
func (v *View) Suspects() []format.Suspect { return v.suspects }

// Claim returns the claim of the environment's current term, or "" if it has none.
func (v *View) Claim() string { return v.claim }

// Leader reports whether the instance leads its environment.
func (v *View) Leader() bool { return v.leader }

// Follower reports whether another instance leads it.
func (v *View) Follower() bool { return v.follower }

// Leaving reports whether the instance leads, and is on its way out.
func (v *View) Leaving() bool { return v.leader && !v.working }

// Alone reports whether the instance has all partitions, and no other environment runs.
func (v *View) Alone() bool {
	return v.owned == (format.Set{}).Complement() && !v.HasOtherEnvironment()
}

// HasOtherEnvironment reports whether another environment has a working instance.
func (v *View) HasOtherEnvironment() bool {
	return slices.ContainsFunc(v.environments, func(e environmentView) bool { return e.name != v.self && e.presence == roster.Running })
}

// OthersPartitionDifferently reports whether another environment may give an object another partition label than the instance would.
func (v *View) OthersPartitionDifferently() bool {
	return slices.ContainsFunc(v.environments, func(e environmentView) bool { return e.name != v.self && e.partitionsDifferently })
}

// Partitions returns the partitions that the instance is to work on.
func (v *View) Partitions() format.Set { return v.owned }

// Retained returns its partitions and those that it has yet to let go of.
func (v *View) Retained() format.Set { return v.retained }

// Moving returns the partitions that are between two instances of the
// environment. Any of them may be about to come to this one.
func (v *View) Moving() format.Set { return v.moving }

// Epoch numbers the unbroken stretch of time for which the instance has owned
// a partition. It is zero if the instance does not own the partition. If the
// instance loses it and gets it back, the number is higher, and another
// instance may have written its objects in between.
//
// [ColdStart] is the lowest epoch: no other instance of the environment can have
// worked on the partition since the member first listed the Leases. A cache
// that was filled after that list therefore has every earlier owner's writes.
// The member knows this when every instance in the partition table had stopped
// by that list, and the very next table of the same term gives it the
// partition. Every other epoch is 2 or more. That includes an environment
// that had no term, because its Leases may have been deleted under an instance.
func (v *View) Epoch(p format.Partition) uint32 { return v.epochs[p] }

// Environments returns the names of those that have at least the given presence.
func (v *View) Environments(least roster.Presence) []string {
	var names []string
	for _, e := range v.environments {
		if e.presence >= least {
			names = append(names, e.name)
		}
	}
	return names
}

// reserves reports whether an environment has reserved an object.
func (v *environmentView) reserves(o Object) bool {
	if v.reserved == "" {
		return false
	}
	key := format.KeyOf(o.Meta.GetUID())
	return strings.Contains(v.reserved, string(key[:]))
}

// otherReserver returns another environment that has reserved an object, or nil.
func (v *View) otherReserver(o Object) *environmentView {
	for i := range v.environments {
		if e := &v.environments[i]; e.reserves(o) && e.name != v.self {
			return e
		}
	}
	return nil
}

// ReservedElsewhere reports whether another environment works on an object whose claim the API server refuses.
func (v *View) ReservedElsewhere(o Object) bool { return v.otherReserver(o) != nil }

// Reserved reports whether the view's own environment works on an object whose claim the API server refuses.
func (v *View) Reserved(o Object) bool {
	own := v.environment(v.self)
	return own.reserves(o)
}

// IsDefault reports whether the instance's environment gets the objects that have no route.
func (v *View) IsDefault() bool { return v.self != "" && v.self == v.defaultEnvironment }

// Continues reports whether two views have the same identity and term. If not,
// others may have worked on any partition in between, whatever the table says.
func (v *View) Continues(last *View) bool { return v.id == last.id && v.term == last.term }

// Ready returns why the instance cannot work, or nil if it can.
func (v *View) Ready() error {
	switch {
	case v.id == "":
		return errors.New("the instance has no Lease")
	case !v.valid:
		return errors.New("the instance's renewals fail, or it cannot read the Leases")
	case slices.ContainsFunc(v.loans, func(l loanView) bool {
		return l.live && l.Reference == format.Reference{Environment: v.self, Token: v.id}
	}):
		return nil // A keeper needs no more than its Lease.
	case v.environment(v.self).unreadable:
		return errors.New("the environment's Lease cannot be read")
	case !v.working:
		return errors.New("the instance is joining or leaving its environment")
	default:
		return nil
	}
}
