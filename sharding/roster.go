package sharding

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"envshard.dev/envshard/lease"
)

// MaxLeaseDuration is the longest duration that an instance may have, and so
// the longest that anybody waits for one.
const MaxLeaseDuration = 10 * time.Minute

// A Roster is what one observer knows of an operator's Leases. It is fed lists
// and events in the server's order, so it always shows a state that once existed.
type Roster struct {
	operator, namespaceHash string
	// fallback stands in for a duration that a Lease fails to give.
	fallback time.Duration
	listed   bool
	listedAt lease.Instant
	// Sorted by name, here and below, so that decisions are repeatable.
	environments []*environment
	canary       storedCanary
	pauses       leasedPauses
	// crashes has the latest last.
	crashes []crash
}

type environment struct {
	name string
	// lease has only its name while the Lease does not exist.
	lease lease.Record
	// record is zero if the Lease is missing or unreadable.
	record     environmentRecord
	unreadable error
	instances  []*instance
	// longest is the longest duration that any instance of it has had.
	longest time.Duration
	// deleteAt is when, on the monotonic clock, a leader will try to delete its Lease.
	// It is zero while the environment is in use.
	deleteAt time.Duration
}

type instance struct {
	id string
	lease.Sighting
	// record is zero if the Lease is unreadable or was never seen.
	record     instanceRecord
	unreadable error
	// borrows matches record.LoanScopes. It is nil if there are none.
	borrows *scopeMatcher
	// lastRenewedAt is when its Lease was last seen to change while it was held.
	lastRenewedAt lease.Instant
	// joinedAt is when a member saw it join. It is nil if none did, and after a crash.
	joinedAt *lease.Instant
	// lackingSince is nil unless the leader sees that it runs fewer controllers than a peer.
	lackingSince *lease.Instant
	// nextBatch is the number of the first batch of its requests that the member has yet to read.
	nextBatch uint64
	// death is nil unless a member has proof.
	death *death
	// diedAfter is the last renewal from before the proof, and survived says that the proof was false.
	diedAfter uint64
	survived  bool
}

// NewRoster returns an empty Roster. A Lease that states no duration is given
// the fallback.
func NewRoster(operator, leaseNamespace string, fallback time.Duration) *Roster {
	return &Roster{operator: operator, namespaceHash: hashNamespace(leaseNamespace), fallback: fallback}
}

// Observe applies the next event of the watch.
func (r *Roster) Observe(event lease.Event, now lease.Instant) {
	if event.Type == lease.Listed {
		if !r.listed {
			r.listed, r.listedAt = true, now
		}
		r.missUnlisted(event.Records, now)
	}
	for _, record := range event.Records {
		r.apply(record, event.Type == lease.Deleted, now)
	}
	for _, e := range r.environments {
		r.matchTable(e, now)
	}
}

// split returns the environment of a Lease and, unless it is the environment's
// own, the instance.
func (r *Roster) split(leaseName string) (environment, id string, ok bool) {
	rest, ok := strings.CutPrefix(leaseName, r.operator+".")
	environment, id, isInstance := strings.Cut(rest, ".")
	return environment, id, ok && isLabel(environment) && (!isInstance || isLabel(id))
}

// apply notes one version of a Lease, which is the last if it was deleted.
func (r *Roster) apply(record lease.Record, deleted bool, now lease.Instant) {
	name, id, ok := r.split(record.Name)
	if !ok {
		r.applyPauses(record, deleted)
		if record.Name == canaryLease(r.operator) {
			if r.canary = readCanary(record); deleted {
				r.canary = storedCanary{}
			}
		}
		return
	}
	e := r.ensure(name)
	switch {
	case id != "":
		i := e.ensure(id)
		if last, _ := i.Record(); last.Version != record.Version {
			i.record, i.unreadable = decode[instanceRecord](record.Data)
			if i.borrows = i.borrows.update(i.record.LoanScopes); record.Holder != "" {
				i.lastRenewedAt = now
			}
			r.noteCrash(e, i, last, record, now)
		}
		record.Duration = r.clampDuration(record.Duration)
		e.longest = max(e.longest, record.Duration)
		if i.See(record, now); deleted {
			i.Miss(now)
		}
	case deleted:
		e.lease, e.record, e.unreadable = lease.Record{Name: record.Name}, environmentRecord{}, nil
	case record.Version != e.lease.Version:
		e.lease = record
		e.record, e.unreadable = decode[environmentRecord](record.Data)
		// A Lease that was copied from another namespace has that namespace's term.
		// Every instance here would ignore the claims made under it as foreign.
		if term := e.record.Term; term != "" && namespaceHashOf(term) != r.namespaceHash {
			e.record, e.unreadable = environmentRecord{}, errForeignTerm
		}
	}
}

func (r *Roster) clampDuration(duration time.Duration) time.Duration {
	if duration <= 0 {
		return r.fallback
	}
	return min(duration, MaxLeaseDuration)
}

// missUnlisted notes the deletions that happened while the watch was broken.
func (r *Roster) missUnlisted(records []lease.Record, now lease.Instant) {
	listed := make(map[string]bool, len(records))
	for _, record := range records {
		listed[record.Name] = true
	}
	if !listed[r.pauses.lease.Name] {
		r.pauses = leasedPauses{}
	}
	if !listed[r.canary.lease.Name] {
		r.canary = storedCanary{}
	}
	for _, e := range r.environments {
		if !listed[e.lease.Name] {
			r.apply(e.lease, true, now)
		}
		for _, i := range e.instances {
			if record, _ := i.Record(); !listed[record.Name] {
				i.Miss(now)
			}
		}
	}
}

// matchTable adds an instance for each assignment that has none, and forgets the
// deleted Leases that the table no longer names. A Lease is created before it gets
// an assignment, so a missing one was deleted. That may have happened just now,
// under a working instance, so it counts as held for its duration.
func (r *Roster) matchTable(e *environment, now lease.Instant) {
	for _, s := range e.record.Table.Assignments {
		if e.instance(s.ID) == nil {
			i, duration := e.ensure(s.ID), r.clampDuration(time.Duration(s.LeaseSeconds)*time.Second)
			i.See(lease.Record{Holder: s.ID, Duration: duration}, now)
			i.Miss(now)
			e.longest = max(e.longest, duration)
		}
	}
	e.instances = slices.DeleteFunc(e.instances, func(i *instance) bool {
		_, exists := i.Record()
		return !exists && i.State(now) == lease.Free && !e.inTable(i)
	})
}

// restart gives every holder a full duration from now, because the observer
// was cut off and their silence proves nothing.
func (r *Roster) restart(now lease.Instant) {
	for _, e := range r.environments {
		for _, i := range e.instances {
			i.Restart(now)
		}
	}
}

// version returns the resourceVersion of a Lease, or "" if it does not exist.
func (r *Roster) version(leaseName string) string {
	if leaseName == r.canary.lease.Name {
		return r.canary.lease.Version
	}
	name, id, _ := r.split(leaseName)
	e := r.environment(name)
	switch {
	case e == nil:
		return ""
	case id == "":
		return e.lease.Version
	}
	if i := e.instance(id); i != nil {
		if record, exists := i.Record(); exists {
			return record.Version
		}
	}
	return ""
}

func (r *Roster) find(name string) (int, bool) {
	return slices.BinarySearchFunc(r.environments, name, func(e *environment, name string) int { return cmp.Compare(e.name, name) })
}

func (r *Roster) environment(name string) *environment {
	if at, found := r.find(name); found {
		return r.environments[at]
	}
	return nil
}

func (r *Roster) ensure(name string) *environment {
	at, found := r.find(name)
	if !found {
		added := &environment{name: name, lease: lease.Record{Name: environmentLease(r.operator, name)}}
		r.environments = slices.Insert(r.environments, at, added)
	}
	return r.environments[at]
}

func (e *environment) find(id string) (int, bool) {
	return slices.BinarySearchFunc(e.instances, id, func(i *instance, id string) int { return cmp.Compare(i.id, id) })
}

func (e *environment) instance(id string) *instance {
	if at, found := e.find(id); found {
		return e.instances[at]
	}
	return nil
}

func (e *environment) ensure(id string) *instance {
	at, found := e.find(id)
	if !found {
		e.instances = slices.Insert(e.instances, at, &instance{id: id})
	}
	return e.instances[at]
}

// inTable reports whether an instance has an assignment.
func (e *environment) inTable(i *instance) bool {
	_, assigned := e.record.Table.assignmentOf(i.id)
	return assigned
}
