package sharding

import (
	"fmt"
	"testing"

	"envshard.dev/envshard/lease"
)

// One more instance joins each of 50 environments of 100: a drain, then a grant.
func BenchmarkPlan100InstancesIn50Environments(b *testing.B) {
	current, candidates := settle(b, table{}, instances(99)), instances(100)
	b.ReportAllocs()
	for b.Loop() {
		for range 50 {
			draining := plan(current, candidates, nil)
			for i := range candidates {
				candidates[i].ack.Applied = draining.Sequence
			}
			plan(draining, candidates, nil)
		}
	}
}

// neighbours returns the Leases of 50 environments with so many instances each.
func neighbours(b *testing.B, each int) (records []lease.Record) {
	assigned := settle(b, table{}, instances(each))
	for e := range 50 {
		name := fmt.Sprint("env-", e)
		records = append(records, lease.Record{
			Name: environmentLease("op", name), Version: "1",
			Data: encode(environmentRecord{Format: format, Term: term("now"), Table: assigned}),
		})
		for _, s := range assigned.Assignments {
			records = append(records, lease.Record{
				Name: instanceLease("op", name, s.ID), Version: "1", Holder: s.ID, Duration: MaxLeaseDuration,
				Data: encode(instanceRecord{Format: format, Role: Working}),
			})
		}
	}
	return records
}

// Every instance hears every other's renewals, so this cost limits the size of a fleet.
func BenchmarkHearARenewal(b *testing.B) {
	for _, each := range []int{2, 100} {
		b.Run(fmt.Sprintf("instances=%d", 50*each), func(b *testing.B) {
			records := neighbours(b, each)
			l, renewal := newLoner(records...), lease.Event{Type: lease.Changed, Records: records[1:2]}
			b.ReportAllocs()
			for b.Loop() {
				renewal.Records[0].Version = map[string]string{"1": "2", "2": "1"}[renewal.Records[0].Version]
				l.Observe(renewal, l.clock())
				l.Step(l.clock())
			}
		})
	}
}

// The objects are ours, another environment's, falling back to us, and new.
func BenchmarkDecideAMillionObjects(b *testing.B) {
	l := newLoner(neighbours(b, 2)...)
	view, now := l.View(), l.clock()
	kinds := [][]string{
		{keys.Claim, view.Claim()},
		{keys.Claim, "env-7/" + term("now"), keys.Route, "env-7"},
		{keys.Claim, view.Claim(), keys.Route, "laptop,prod"},
		{},
	}
	objects := make([]Object, 10000)
	for i := range objects {
		objects[i] = object(kinds[i%len(kinds)]...)
	}
	b.ReportAllocs()
	for b.Loop() {
		for i := range 1_000_000 {
			Decide(objects[i%len(objects)], view, now)
		}
	}
}

func BenchmarkCheckBeforeAReconcile(b *testing.B) {
	l := newLoner()
	_, custody := l.admit()
	b.ReportAllocs()
	for b.Loop() {
		custody.Begin(l.clock()).End(l.clock())
	}
}
