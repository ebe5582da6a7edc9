package sharding

import (
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"envshard.dev/envshard/lease"
)

const (
	leaseNamespace = "op-system"
	leaseDuration  = 10 * time.Second
	drainTimeout   = 5 * time.Second
)

var (
	keys    = DefaultKeys("op")
	profile = Profile{DefaultEnvironment: "prod", OrphanGraceSeconds: 300, Keys: keys}
)

func at(d time.Duration) lease.Instant { return lease.Instant{Monotonic: d, Wall: d} }

func term(token string) string { return hashNamespace(leaseNamespace) + "-" + token }

// leasesOf returns the Leases of an environment whose term is term("now"), and
// that has one instance in each role, named after it.
func leasesOf(environment string, roles ...Role) []lease.Record {
	records := []lease.Record{{
		Name: environmentLease("op", environment), Version: "1",
		Data: encode(environmentRecord{Format: format, Term: term("now"), Ended: []string{term("ended")}}),
	}}
	for _, role := range roles {
		records = append(records, lease.Record{
			Name: instanceLease("op", environment, string(role)), Version: "1", Holder: string(role), Duration: MaxLeaseDuration,
			Data: encode(instanceRecord{Format: format, Role: role}),
		})
	}
	return records
}

func rosterOf(records ...lease.Record) *Roster {
	roster := NewRoster("op", leaseNamespace, leaseDuration)
	roster.Observe(lease.Event{Type: lease.Listed, Records: records}, at(0))
	return roster
}

// object returns one with the annotations given as keys and values. If it has a
// claim, it has the labels and the finalizer to match.
func object(annotations ...string) Object {
	meta := &metav1.ObjectMeta{Namespace: "apps", Name: "x", UID: "uid", ResourceVersion: "10", Annotations: map[string]string{}}
	o := Object{Meta: meta, Partition: PartitionOf("apps", "x", false), Keys: &keys, Finalized: true}
	for i := 0; i < len(annotations); i += 2 {
		meta.Annotations[annotations[i]] = annotations[i+1]
	}
	if claim, ok := ParseReference(meta.Annotations[keys.Claim]); ok {
		meta.Labels = map[string]string{keys.Holder: claim.Environment, keys.Partition: o.Partition.String()}
		meta.Finalizers = []string{keys.Finalizer}
	}
	return o
}

// A loner is a member of prod whose Lease writes all succeed at once. What
// members do to each other is the simulation's business.
type loner struct {
	*Member
	now      time.Duration
	revision int
	problems []error
	writes   []Write
}

// newLoner returns one that has had the time to join.
func newLoner(existing ...lease.Record) *loner {
	l := listingLoner(existing...)
	l.run(2 * time.Second)
	return l
}

// listingLoner returns one that has only listed the Leases.
func listingLoner(existing ...lease.Record) *loner {
	l := &loner{revision: 1000, Member: NewMember(Config{
		Operator: "op", Environment: "prod", LeaseNamespace: leaseNamespace,
		LeaseDuration: leaseDuration, DrainTimeout: drainTimeout, Profile: profile,
	})}
	l.Observe(lease.Event{Type: lease.Listed, Records: existing}, l.clock())
	return l
}

func (l *loner) clock() lease.Instant { return at(l.now) }

// run lets time pass, in steps of a quarter of a second.
func (l *loner) run(d time.Duration) {
	for end := l.now + d; l.now < end; {
		l.now += time.Second / 4
		l.step()
	}
}

func (l *loner) step() Output {
	out := l.Step(l.clock())
	l.problems, l.writes = append(l.problems, out.problems...), append(l.writes, out.Writes...)
	for _, write := range out.Writes {
		l.revision++
		record := write.Record
		record.UID, record.Version = types.UID(record.Name), strconv.Itoa(l.revision)
		event := lease.Event{Type: lease.Changed, Records: []lease.Record{record}}
		if write.Delete {
			event.Type = lease.Deleted
		}
		l.Observe(event, l.clock())
		l.Answered(write, record, nil, l.clock())
	}
	return out
}

// settle steps until the member has nothing to write, and lets no time pass.
func (l *loner) settle() Output {
	for {
		if out := l.step(); len(out.Writes) == 0 {
			return out
		}
	}
}

// admit returns an object of the member's, and a custody that admits its reconciles.
func (l *loner) admit() (Object, *Custody) {
	o := object(keys.Claim, l.View().Claim())
	custody := l.NewCustody(o.Partition, func() {})
	custody.Next(o, l.clock())
	custody.Saw(CatchUp, o.Meta.GetResourceVersion(), l.clock())
	custody.Next(o, l.clock())
	return o, custody
}
