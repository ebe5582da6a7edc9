package sharding

import (
	"slices"
	"testing"
	"time"

	"envshard.dev/envshard/lease"
)

// heldBy returns the Lease of a working instance, and that of its environment, which has no leader.
func heldBy(environment, id, defaultEnvironment string) []lease.Record {
	record := environmentRecord{Format: format, Term: term("now"), Profile: Profile{DefaultEnvironment: defaultEnvironment}, Table: table{
		Sequence: 1, Assignments: []assignment{{ID: id, LeaseSeconds: 600, Partitions: Set{}.Complement()}},
	}}
	return []lease.Record{
		{Name: environmentLease("op", environment), Version: "1", Data: encode(record)},
		{Name: instanceLease("op", environment, id), Version: "1", Holder: id, Duration: MaxLeaseDuration, Data: encode(instanceRecord{Format: format, Role: Working})},
	}
}

func TestAnInstanceThatIsToHaveNoPartitionsDoesNotLead(t *testing.T) {
	for health, want := range map[Health]bool{{}: true, {Stuck: "widget"}: false} {
		l := listingLoner(heldBy("prod", "peer", "prod")...)
		l.Report(health)
		if l.run(2 * time.Second); l.View().Leader() != want {
			t.Errorf("with the health %+v, it leads: %v", health, !want)
		}
	}
}

func TestOnlyANewDefaultEnvironmentGivesWay(t *testing.T) {
	other, ownFromBefore := heldBy("staging", "other", "staging"), heldBy("prod", "gone", "prod")
	ownFromBefore[1].Holder = ""
	if newLoner(other...).View().IsDefault() {
		t.Error("a newcomer is the default too")
	}
	if !newLoner(slices.Concat(other, ownFromBefore)...).View().IsDefault() {
		t.Error("the default environment gives way after a restart")
	}
}
