package protocoltest

import (
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/roster"
	"envshard.dev/envshard/lease"
)

const (
	leaseNamespace = "op-system"
	LeaseDuration  = 10 * time.Second
	DrainTimeout   = 5 * time.Second
)

var (
	Keys    = format.DefaultKeys("op")
	Profile = format.Profile{DefaultEnvironment: "prod", OrphanGraceSeconds: 300, Keys: Keys}
)

// At returns a time at which both clocks agree.
func At(d time.Duration) lease.Instant { return lease.Instant{Monotonic: d, Wall: d} }

// Term returns a term of the tests' Lease namespace.
func Term(token string) string { return format.HashNamespace(leaseNamespace) + "-" + token }

// LeasesOf returns the Leases of an environment whose term is term("now"), and
// that has one instance in each role, named after it.
func LeasesOf(environment string, roles ...format.Role) []lease.Record {
	records := []lease.Record{{
		Name: format.EnvironmentLeaseName("op", environment), Version: "1",
		Data: format.Encode(format.EnvironmentRecord{Format: format.Version, Term: Term("now"), Ended: []string{Term("ended")}}),
	}}
	for _, role := range roles {
		records = append(records, lease.Record{
			Name: format.InstanceLeaseName("op", environment, string(role)), Version: "1", Holder: string(role), Duration: format.MaxLeaseDuration,
			Data: format.Encode(format.InstanceRecord{Format: format.Version, Role: role}),
		})
	}
	return records
}

// RosterOf returns a roster that has listed these Leases at time zero.
func RosterOf(records ...lease.Record) *roster.Roster {
	roster := roster.New("op", leaseNamespace, LeaseDuration)
	roster.Observe(lease.Event{Type: lease.Listed, Records: records}, At(0))
	return roster
}

// Object returns one with the annotations given as keys and values. If it has a
// claim, it has the labels and the finalizer to match.
func Object(annotations ...string) decision.Object {
	meta := &metav1.ObjectMeta{Namespace: "apps", Name: "x", UID: "uid", ResourceVersion: "10", Annotations: map[string]string{}}
	o := decision.Object{Meta: meta, Partition: format.PartitionOf("apps", "x", false), Keys: &Keys, Finalized: true}
	for i := 0; i < len(annotations); i += 2 {
		meta.Annotations[annotations[i]] = annotations[i+1]
	}
	if claim, ok := format.ParseReference(meta.Annotations[Keys.Claim]); ok {
		meta.Labels = map[string]string{Keys.Holder: claim.Environment, Keys.Partition: o.Partition.String()}
		meta.Finalizers = []string{Keys.Finalizer}
	}
	return o
}

// TableOf returns a version of prod's Lease.
func TableOf(token, leader string, sequence uint64, seats ...format.Assignment) lease.Record {
	return lease.Record{
		Name: format.EnvironmentLeaseName("op", "prod"), Version: token + strconv.FormatUint(sequence, 10), Holder: leader,
		Data: format.Encode(format.EnvironmentRecord{Format: format.Version, Term: Term(token), Table: format.Table{Sequence: sequence, Assignments: seats}}),
	}
}

// CurrentLeases are those of an environment with one working instance of this release.
func CurrentLeases(environment string, p format.Profile) []lease.Record {
	records := LeasesOf(environment, format.Working)
	records[0].Data = format.Encode(format.EnvironmentRecord{Format: format.Version, Term: Term("now"), Profile: p})
	records[1].Data = format.Encode(format.InstanceRecord{Format: format.Version, Role: format.Working, Can: format.Abilities()})
	return records
}

// Named returns an object that has nothing but a name.
func Named(namespace, name string) decision.Object {
	return decision.Object{Meta: &metav1.ObjectMeta{Namespace: namespace, Name: name}, Keys: &Keys}
}
