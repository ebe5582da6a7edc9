package sharding

import (
	"cmp"
	"slices"
	"time"

	"envshard.dev/envshard/lease"
)

// A View is all that a decision about an object needs from the Leases. It
// never changes: a [Member] publishes a new one.
type View struct {
	viewState
	// tenures numbers each unbroken time for which the instance has had a
	// partition. Invariant: it is zero exactly for those not in owned.
	tenures      [partitionCount]uint32
	environments []environmentView // sorted by name
	// loans says, for each keeper that has a Lease, whether it is live.
	loans []loanView
	// void has the unknown terms and keepers that a task has found to be gone.
	void map[leaseTask]bool
	// suspects are those of the instance's own environment.
	suspects []suspect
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
	owned, retained Set
	// moving are those that no working instance has, or is to keep.
	moving          Set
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
	presence   Presence
	unreadable bool
	// reserved has the keys of its instances' reservations.
	reserved string
	// absentSince counts only while presence is Absent.
	absentSince lease.Instant
}

type loanView struct {
	Reference
	live    bool
	borrows *scopeMatcher
}

// View returns the view of an imaginary instance of an environment that has
// every partition, for a tool that wants to know what [Decide] says there.
func (r *Roster) View(environment string, profile Profile, now lease.Instant) *View {
	view := &View{viewState: r.viewState(environment, profile), canary: r.canaryInEffect(profile.DefaultEnvironment, now)}
	view.owned, view.valid, view.leasesCurrent = Set{}.Complement(), true, true
	view.environments, view.loans = r.appendEnvironments(nil, nil, nil, now)
	return view
}

func (r *Roster) viewState(self string, profile Profile) viewState {
	s := viewState{
		self: self, defaultEnvironment: profile.DefaultEnvironment, namespaceHash: r.namespaceHash,
		since: r.listedAt, orphanGrace: time.Duration(profile.OrphanGraceSeconds) * time.Second,
	}
	if e := r.environment(self); e != nil && e.record.Term != "" {
		s.term, s.claim = e.record.Term, Reference{self, e.record.Term}.String()
	}
	return s
}

// appendEnvironments appends the state of every environment and keeper. The last
// view, if any, knows since when an environment has been absent.
func (r *Roster) appendEnvironments(environments []environmentView, loans []loanView, last *View, now lease.Instant) ([]environmentView, []loanView) {
	for _, e := range r.environments {
		if !e.exists() {
			continue
		}
		v := environmentView{
			name: e.name, term: e.record.Term, ended: e.record.Ended,
			presence: e.presence(now), unreadable: e.unreadable != nil, reserved: e.reserved(now),
		}
		if v.presence == Absent {
			v.absentSince = r.listedAt
			if last != nil && last.namespaceHash != "" {
				before := last.environment(e.name)
				if v.absentSince = before.absentSince; before.presence != Absent {
					v.absentSince = now
				}
			}
		}
		environments = append(environments, v)
		for _, i := range e.instances {
			if i.record.Role == Keeping {
				loans = append(loans, loanView{Reference{e.name, i.id}, i.keeps(now), i.borrows})
			}
		}
	}
	return environments, loans
}

func (v environmentView) equal(other environmentView) bool {
	return v.name == other.name && v.term == other.term && v.presence == other.presence &&
		v.unreadable == other.unreadable && v.reserved == other.reserved && slices.Equal(v.ended, other.ended)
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

// Claim returns the claim of the environment's current term, or "" if it has none.
func (v *View) Claim() string { return v.claim }

// Leader reports whether the instance leads its environment.
func (v *View) Leader() bool { return v.leader }

// Follower reports whether another instance leads it.
func (v *View) Follower() bool { return v.follower }

// Leaving reports whether the instance leads, and is on its way out.
func (v *View) Leaving() bool { return v.leader && !v.working }

// Alone reports whether the instance has all partitions, and no other environment runs.
func (v *View) Alone() bool { return v.owned == (Set{}).Complement() && !v.HasOtherEnvironment() }

// HasOtherEnvironment reports whether another environment has a working instance.
func (v *View) HasOtherEnvironment() bool {
	return slices.ContainsFunc(v.environments, func(e environmentView) bool { return e.name != v.self && e.presence == Staffed })
}

// Partitions returns the partitions that the instance is to work on.
func (v *View) Partitions() Set { return v.owned }

// Retained returns its partitions and those that it has yet to let go of.
func (v *View) Retained() Set { return v.retained }

// Moving returns the partitions that are between two instances of the
// environment. Any of them may be about to come to this one.
func (v *View) Moving() Set { return v.moving }

// Tenure numbers the unbroken stretch of time for which the instance has owned
// a partition. It is zero if the instance does not own the partition. If the
// instance loses it and gets it back, the number is higher, and another
// instance may have written its objects in between.
//
// Tenure 1 is a cold start: no other instance of the environment can have
// worked on the partition since the member first listed the Leases. A cache
// that was filled after that list therefore has every earlier owner's writes.
// The member knows this when every instance in the partition table had stopped
// by that list, and the very next table of the same term gives it the
// partition. Every other tenure is 2 or more. That includes an environment
// that had no term, because its Leases may have been deleted under an instance.
func (v *View) Tenure(p Partition) uint32 { return v.tenures[p] }

// Environments returns the names of those that have at least the given presence.
func (v *View) Environments(least Presence) []string {
	var names []string
	for _, e := range v.environments {
		if e.presence >= least {
			names = append(names, e.name)
		}
	}
	return names
}
