package roster

import (
	"errors"
	"iter"
	"slices"
	"strings"
	"time"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/liveness"
	"envshard.dev/envshard/lease"
)

var errForeignTerm = errors.New("its term belongs to another Lease namespace")

// A Roster is what one observer knows of an operator's Leases. It is fed lists
// and events in the server's order, so it always shows a state that once existed.
type Roster struct {
	operator, namespaceHash string
	// fallback stands in for a duration that a Lease fails to give.
	fallback time.Duration
	listed   bool
	listedAt lease.Instant
	// Sorted by name, here and below, so that decisions are repeatable.
	environments []*EnvironmentLease
	canary       StoredCanary
	pauses       leasedPauses
	// crashes has the latest last.
	crashes []crash
}

// New returns an empty Roster. A Lease that states no duration is given
// the fallback.
func New(operator, leaseNamespace string, fallback time.Duration) *Roster {
	return &Roster{operator: operator, namespaceHash: format.HashNamespace(leaseNamespace), fallback: fallback}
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

// SplitName returns the environment of a Lease and, unless it is the environment's
// own, the instance.
func (r *Roster) SplitName(leaseName string) (environment, id string, ok bool) {
	rest, ok := strings.CutPrefix(leaseName, r.operator+".")
	environment, id, isInstance := strings.Cut(rest, ".")
	return environment, id, ok && format.IsLabel(environment) && (!isInstance || format.IsLabel(id))
}

// apply notes one version of a Lease, which is the last if it was deleted.
func (r *Roster) apply(record lease.Record, deleted bool, now lease.Instant) {
	name, id, ok := r.SplitName(record.Name)
	if !ok {
		r.applyPauses(record, deleted)
		if record.Name == format.CanaryLeaseName(r.operator) {
			if r.canary = readCanary(record); deleted {
				r.canary = StoredCanary{}
			}
		}
		return
	}
	e := r.Ensure(name)
	switch {
	case id != "":
		i := e.ensure(id)
		if last, _ := i.Record(); last.Version != record.Version {
			i.Data, i.Unreadable = format.Decode[format.InstanceRecord](record.Data)
			if i.Borrows = i.Borrows.update(i.Data.LoanScopes); record.Holder != "" {
				i.LastRenewedAt = now
			}
			r.noteCrash(e, i, last, record, now)
		}
		record.Duration = r.clampDuration(record.Duration)
		e.Longest = max(e.Longest, record.Duration)
		if i.See(record, now); deleted {
			i.Miss(now)
		}
	case deleted:
		e.Lease, e.Data, e.Unreadable = lease.Record{Name: record.Name}, format.EnvironmentRecord{}, nil
	case record.Version != e.Lease.Version:
		e.Lease = record
		e.Data, e.Unreadable = format.Decode[format.EnvironmentRecord](record.Data)
		// A Lease that was copied from another namespace has that namespace's term.
		// Every instance here would ignore the claims made under it as foreign.
		if term := e.Data.Term; term != "" && format.NamespaceHashOf(term) != r.namespaceHash {
			e.Data, e.Unreadable = format.EnvironmentRecord{}, errForeignTerm
		}
	}
}

func (r *Roster) clampDuration(duration time.Duration) time.Duration {
	if duration <= 0 {
		return r.fallback
	}
	return min(duration, format.MaxLeaseDuration)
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
	if !listed[r.canary.Lease.Name] {
		r.canary = StoredCanary{}
	}
	for _, e := range r.environments {
		if !listed[e.Lease.Name] {
			r.apply(e.Lease, true, now)
		}
		for _, i := range e.Instances {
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
func (r *Roster) matchTable(e *EnvironmentLease, now lease.Instant) {
	for _, s := range e.Data.Table.Assignments {
		if e.Instance(s.ID) == nil {
			i, duration := e.ensure(s.ID), r.clampDuration(time.Duration(s.LeaseSeconds)*time.Second)
			i.See(lease.Record{Holder: s.ID, Duration: duration}, now)
			i.Miss(now)
			e.Longest = max(e.Longest, duration)
		}
	}
	e.Instances = slices.DeleteFunc(e.Instances, func(i *InstanceLease) bool {
		_, exists := i.Record()
		return !exists && i.State(now) == liveness.Free && !e.InTable(i)
	})
}

// RestartCounts gives every holder a full duration from now, because the observer
// was cut off and their silence proves nothing.
func (r *Roster) RestartCounts(now lease.Instant) {
	for _, e := range r.environments {
		for _, i := range e.Instances {
			i.Restart(now)
		}
	}
}

// LeaseVersion returns the resourceVersion of a Lease, or "" if it does not exist.
func (r *Roster) LeaseVersion(leaseName string) string {
	if leaseName == r.canary.Lease.Name {
		return r.canary.Lease.Version
	}
	name, id, _ := r.SplitName(leaseName)
	e := r.Environment(name)
	switch {
	case e == nil:
		return ""
	case id == "":
		return e.Lease.Version
	}
	if i := e.Instance(id); i != nil {
		if record, exists := i.Record(); exists {
			return record.Version
		}
	}
	return ""
}

func (r *Roster) find(name string) (int, bool) {
	return slices.BinarySearchFunc(r.environments, name, func(e *EnvironmentLease, name string) int { return strings.Compare(e.Name, name) })
}

// Environment returns nil for a name that is not known.
func (r *Roster) Environment(name string) *EnvironmentLease {
	if at, found := r.find(name); found {
		return r.environments[at]
	}
	return nil
}

// Ensure returns an environment, and adds it first if it is not known.
func (r *Roster) Ensure(name string) *EnvironmentLease {
	at, found := r.find(name)
	if !found {
		added := &EnvironmentLease{Name: name, Lease: lease.Record{Name: format.EnvironmentLeaseName(r.operator, name)}}
		r.environments = slices.Insert(r.environments, at, added)
	}
	return r.environments[at]
}

// All returns the environments, sorted by name. The caller must not change the slice.
func (r *Roster) All() []*EnvironmentLease { return r.environments }

// Listed reports whether the roster has had a list of the Leases.
func (r *Roster) Listed() bool { return r.listed }

// ListedAt returns the time of the first list.
func (r *Roster) ListedAt() lease.Instant { return r.listedAt }

// NamespaceHash returns what every term begins with that was made in the roster's namespace.
func (r *Roster) NamespaceHash() string { return r.namespaceHash }

// Unreadable yields the name of each Lease that cannot be read, and what is wrong with it.
func (r *Roster) Unreadable() iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		goOn := func(name string, problem error) bool { return problem == nil || yield(name, problem) }
		if !goOn(r.pauses.lease.Name, r.pauses.unreadable) || !goOn(r.canary.Lease.Name, r.canary.Unreadable) {
			return
		}
		for _, e := range r.environments {
			if !goOn(e.Lease.Name, e.Unreadable) {
				return
			}
			for _, i := range e.Instances {
				if record, exists := i.Record(); exists && !goOn(record.Name, i.Unreadable) {
					return
				}
			}
		}
	}
}
