package protocoltest

import (
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"envshard.dev/envshard/internal/protocol/fence"
	"envshard.dev/envshard/internal/protocol/member"
	"envshard.dev/envshard/internal/protocol/roster"
	"envshard.dev/envshard/lease"
)

// A Loner is a member of prod whose Lease writes all succeed at once. What
// members do to each other is the simulation's business.
type Loner struct {
	*member.Member
	Now      time.Duration
	revision int
	Problems []error
	Writes   []member.Write
	// Roster has seen the same Leases as the member.
	Roster *roster.Roster
}

// NewLoner returns one that has had the time to join.
func NewLoner(existing ...lease.Record) *Loner {
	l := ListingLoner(existing...)
	l.RunFor(2 * time.Second)
	return l
}

// ListingLoner returns one that has only listed the Leases.
func ListingLoner(existing ...lease.Record) *Loner {
	l := &Loner{revision: 1000, Roster: roster.New("op", leaseNamespace, LeaseDuration), Member: member.New(member.Config{
		Operator: "op", Environment: "prod", LeaseNamespace: leaseNamespace,
		LeaseDuration: LeaseDuration, DrainTimeout: DrainTimeout, Profile: Profile,
	})}
	l.Observe(lease.Event{Type: lease.Listed, Records: existing}, l.Clock())
	return l
}

// Observe gives an event to the member and to Roster.
func (l *Loner) Observe(event lease.Event, now lease.Instant) {
	l.Member.Observe(event, now)
	l.Roster.Observe(event, now)
}

// Own returns the member's own Lease.
func (l *Loner) Own() *roster.InstanceLease {
	return l.Roster.Ensure("prod").Instance(l.View().Identity())
}

// Clock returns the member's time.
func (l *Loner) Clock() lease.Instant { return At(l.Now) }

// RunFor lets time pass, in steps of a quarter of a second.
func (l *Loner) RunFor(d time.Duration) {
	for end := l.Now + d; l.Now < end; {
		l.Now += time.Second / 4
		l.stepAndStore()
	}
}

// stepAndStore takes one step, and stores its writes.
func (l *Loner) stepAndStore() member.Output {
	out := l.Step(l.Clock())
	l.Problems, l.Writes = append(l.Problems, out.Problems...), append(l.Writes, out.Writes...)
	for _, write := range out.Writes {
		l.revision++
		record := write.Record
		record.UID, record.Version = types.UID(record.Name), strconv.Itoa(l.revision)
		event := lease.Event{Type: lease.Changed, Records: []lease.Record{record}}
		if write.Delete {
			event.Type = lease.Deleted
		}
		l.Observe(event, l.Clock())
		l.Answered(write, record, nil, l.Clock())
	}
	return out
}

// Settle steps until the member has nothing to write, and lets no time pass.
func (l *Loner) Settle() member.Output {
	for {
		if out := l.stepAndStore(); len(out.Writes) == 0 {
			return out
		}
	}
}

// See shows the member new versions of Leases.
func (l *Loner) See(records ...lease.Record) {
	for _, record := range records {
		l.Observe(lease.Event{Type: lease.Changed, Records: []lease.Record{record}}, l.Clock())
	}
}

// Admit returns an access to the partition of [Object] under which reconciles may begin.
func (l *Loner) Admit() *fence.Access {
	o := Object()
	access := l.Fence().NewAccess(o.Partition, func() {})
	locked := access.Lock()
	defer locked.Unlock()
	locked.Identify(o.Meta)
	locked.Admit()
	return access
}

// Drain starts or goes on with the drain of an access, as for an object that is routed
// elsewhere, and reports whether its work has ended.
func (l *Loner) Drain(access *fence.Access) (ended bool) {
	locked := access.Lock()
	defer locked.Unlock()
	locked.StartDrain(l.Clock())
	return locked.FinishDrain(l.Clock())
}
