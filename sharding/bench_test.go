package sharding_test

import (
	"fmt"
	"testing"

	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/planner"
	"envshard.dev/envshard/internal/protocol/protocoltest"
	"envshard.dev/envshard/lease"
)

// planned returns a table that is spread over n instances, and the planner's input for one more.
func planned(n int) (format.Table, []planner.Candidate) {
	candidates := make([]planner.Candidate, n+1)
	for i := range candidates {
		candidates[i] = planner.Candidate{ID: fmt.Sprintf("i%03d", i), LeaseSeconds: 10, Eligible: true}
	}
	return planner.Plan(format.Table{}, candidates[:n], nil), candidates
}

// One more instance joins each of 50 environments of 100: a drain, then a grant.
func BenchmarkPlan100InstancesIn50Environments(b *testing.B) {
	current, candidates := planned(99)
	b.ReportAllocs()
	for b.Loop() {
		for range 50 {
			draining := planner.Plan(current, candidates, nil)
			for i := range candidates {
				candidates[i].Ack.Applied = draining.Sequence
			}
			planner.Plan(draining, candidates, nil)
		}
	}
}

// neighbours returns the Leases of 50 environments with so many instances each.
func neighbours(each int) (records []lease.Record) {
	assigned, _ := planned(each)
	for e := range 50 {
		name := fmt.Sprint("env-", e)
		records = append(records, lease.Record{
			Name: format.EnvironmentLeaseName("op", name), Version: "1",
			Data: format.Encode(format.EnvironmentRecord{Format: format.Version, Term: protocoltest.Term("now"), Table: assigned}),
		})
		for _, s := range assigned.Assignments {
			records = append(records, lease.Record{
				Name: format.InstanceLeaseName("op", name, s.ID), Version: "1", Holder: s.ID, Duration: format.MaxLeaseDuration,
				Data: format.Encode(format.InstanceRecord{Format: format.Version, Role: format.Working}),
			})
		}
	}
	return records
}

// Every instance hears every other's renewals, so this cost limits the size of a fleet.
func BenchmarkHearARenewal(b *testing.B) {
	for _, each := range []int{2, 100} {
		b.Run(fmt.Sprintf("instances=%d", 50*each), func(b *testing.B) {
			records := neighbours(each)
			l, renewal := protocoltest.NewLoner(records...), lease.Event{Type: lease.Changed, Records: records[1:2]}
			b.ReportAllocs()
			for b.Loop() {
				renewal.Records[0].Version = map[string]string{"1": "2", "2": "1"}[renewal.Records[0].Version]
				l.Member.Observe(renewal, l.Clock())
				l.Step(l.Clock())
			}
		})
	}
}

// The objects are ours, another environment's, falling back to us, and new.
func BenchmarkDecideAMillionObjects(b *testing.B) {
	l := protocoltest.NewLoner(neighbours(2)...)
	view, now := l.View(), l.Clock()
	kinds := [][]string{
		{protocoltest.Keys.Claim, view.Claim()},
		{protocoltest.Keys.Claim, "env-7/" + protocoltest.Term("now"), protocoltest.Keys.Route, "env-7"},
		{protocoltest.Keys.Claim, view.Claim(), protocoltest.Keys.Route, "laptop,prod"},
		{},
	}
	objects := make([]decision.Object, 10000)
	for i := range objects {
		objects[i] = protocoltest.Object(kinds[i%len(kinds)]...)
	}
	b.ReportAllocs()
	for b.Loop() {
		for i := range 1_000_000 {
			decision.Decide(objects[i%len(objects)], view, now)
		}
	}
}

func BenchmarkCheckBeforeAReconcile(b *testing.B) {
	l := protocoltest.NewLoner()
	access := l.Admit()
	b.ReportAllocs()
	for b.Loop() {
		access.Begin(l.Clock()).End(l.Clock())
	}
}
