package sharding_test

import (
	"slices"
	"testing"
	"time"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/protocoltest"
	"envshard.dev/envshard/lease"
)

// Whatever the Leases of its environment say, a member ends up with every
// partition once their holders have been silent for long enough.
func FuzzLeases(f *testing.F) {
	environment, instance := storedLease(f, "environment").Data, storedLease(f, "instance").Data
	f.Add(environment, instance)
	f.Add(environment[:100], instance[:20])
	f.Add(`{"format":2}`, `{"format":2}`)
	f.Add(`{"format":1,"takeovers":9223372036854775807}`, `{"format":1,"role":"keeping"}`)
	f.Add(`{"format":1,"table":{"sequence":4611686018427387903,"seats":[{"id":"a","leaseSeconds":-1,"partitions":"0-255"}]}}`, `null`)
	f.Add(`{"format":1,"table":{"seats":[{"id":"b","leaseSeconds":2147483647}]},"profile":{"byNamespace":true}}`, `{"format":1,"role":"resting"}`)
	f.Fuzz(func(t *testing.T, environment, instance string) {
		l := protocoltest.NewLoner(
			lease.Record{Name: "op.prod", Version: "1", Holder: "a", Data: environment},
			lease.Record{Name: "op.prod.a", Version: "1", Holder: "a", Duration: protocoltest.LeaseDuration, Data: instance})
		record, err := format.Decode[format.EnvironmentRecord](environment)
		if err == nil {
			var taken format.Set
			for _, s := range record.Table.Assignments {
				for p := range s.Partitions.Union(s.Draining).All() {
					if taken.Has(p) {
						t.Fatalf("partition %d has two owners in %+v", p, record.Table)
					}
					taken.Add(p)
				}
			}
			if again, err := format.Decode[format.EnvironmentRecord](format.Encode(record)); err != nil || !slices.Equal(again.Table.Assignments, record.Table.Assignments) {
				t.Fatalf("%+v is read back as %+v, %v", record, again, err)
			}
		} else if len(l.Problems) == 0 {
			t.Fatalf("nobody was told that %v", err)
		}
		for l.View().Partitions().Len() < format.PartitionCount {
			if l.RunFor(time.Second); l.Now > format.MaxLeaseDuration+5*protocoltest.LeaseDuration {
				t.Fatalf("the member is wedged with the partitions %q: %v", l.View().Partitions(), l.View().Ready())
			}
		}
	})
}
