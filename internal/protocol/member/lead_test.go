package member_test

import (
	"slices"
	"testing"
	"time"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/protocoltest"
	"envshard.dev/envshard/lease"
)

// heldBy returns the Lease of a working instance, and that of its environment, which has no leader.
func heldBy(environment, id, defaultEnvironment string) []lease.Record {
	record := format.EnvironmentRecord{Format: format.Version, Term: protocoltest.Term("now"), Profile: format.Profile{DefaultEnvironment: defaultEnvironment}, Table: format.Table{
		Sequence: 1, Assignments: []format.Assignment{{ID: id, LeaseSeconds: 600, Partitions: format.Set{}.Complement()}},
	}}
	return []lease.Record{
		{Name: format.EnvironmentLeaseName("op", environment), Version: "1", Data: format.Encode(record)},
		{Name: format.InstanceLeaseName("op", environment, id), Version: "1", Holder: id, Duration: format.MaxLeaseDuration, Data: format.Encode(format.InstanceRecord{Format: format.Version, Role: format.Working})},
	}
}

func TestAnInstanceThatIsToHaveNoPartitionsDoesNotLead(t *testing.T) {
	for health, want := range map[format.Health]bool{{}: true, {Stuck: "widget"}: false} {
		l := protocoltest.ListingLoner(heldBy("prod", "peer", "prod")...)
		l.Report(health)
		if l.RunFor(2 * time.Second); l.View().Leader() != want {
			t.Errorf("with the health %+v, it leads: %v", health, !want)
		}
	}
}

func TestOnlyANewDefaultEnvironmentGivesWay(t *testing.T) {
	other, ownFromBefore := heldBy("staging", "other", "staging"), heldBy("prod", "gone", "prod")
	ownFromBefore[1].Holder = ""
	if protocoltest.NewLoner(other...).View().IsDefault() {
		t.Error("a newcomer is the default too")
	}
	if !protocoltest.NewLoner(slices.Concat(other, ownFromBefore)...).View().IsDefault() {
		t.Error("the default environment gives way after a restart")
	}
}

func TestALiveLeaderOfANewerFormatIsLeftAlone(t *testing.T) {
	l := protocoltest.NewLoner(
		lease.Record{Name: "op.prod", Version: "1", Holder: "newer", Data: `{"format":2}`},
		lease.Record{Name: "op.prod.newer", Version: "1", Holder: "newer", Duration: time.Minute, Data: `{"format":2}`})
	l.RunFor(55 * time.Second)
	if view := l.View(); view.Ready() == nil || view.Partitions().Len() > 0 || len(l.Problems) != 2 {
		t.Errorf("ready: %v, partitions: %s, problems: %v", view.Ready(), view.Partitions(), l.Problems)
	}
	// That release was rolled back.
	if l.RunFor(10 * time.Second); l.View().Ready() != nil {
		t.Error(l.View().Ready())
	}
}
