package member_test

import (
	"testing"
	"time"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/protocoltest"
	"envshard.dev/envshard/lease"
)

// peer returns the Lease of the instance "peer" of prod. An empty holder has released it.
func peer(holder string, duration time.Duration) lease.Record {
	return lease.Record{
		Name: format.InstanceLeaseName("op", "prod", "peer"), Version: "held by " + holder, Holder: holder, Duration: duration,
		Data: format.Encode(format.InstanceRecord{Format: format.Version, Role: format.Working}),
	}
}

func TestOnlyAColdStartHasEpochOne(t *testing.T) {
	assigned := protocoltest.TableOf("now", "peer", 7, format.Assignment{ID: "peer", LeaseSeconds: 10, Partitions: format.Set{}.Complement()})
	released, held := peer("", protocoltest.LeaseDuration), peer("peer", protocoltest.LeaseDuration)
	for what, c := range map[string]struct {
		listed, later []lease.Record
		cold          bool
	}{
		"the last instance had left":          {listed: []lease.Record{assigned, released}, cold: true},
		"the table was empty":                 {listed: []lease.Record{protocoltest.TableOf("now", "", 7)}, cold: true},
		"the last instance left after it":     {listed: []lease.Record{assigned, held}, later: []lease.Record{released}},
		"the last instance crashed":           {listed: []lease.Record{assigned, held}},
		"the last instance's Lease is gone":   {listed: []lease.Record{assigned}},
		"another table came between":          {listed: []lease.Record{assigned, released}, later: []lease.Record{protocoltest.TableOf("now", "", 8)}},
		"another term reached the same table": {listed: []lease.Record{assigned, released}, later: []lease.Record{protocoltest.TableOf("next", "", 7)}},
		"the Leases may have been deleted":    {},
	} {
		t.Run(what, func(t *testing.T) {
			l := protocoltest.ListingLoner(c.listed...)
			l.See(c.later...)
			l.RunFor(2 * protocoltest.LeaseDuration)
			first := l.View().Epoch(0)
			if first == 0 || (first == 1) != c.cold || l.View().Epoch(255) != first {
				t.Fatalf("the epochs are %d and %d", first, l.View().Epoch(255))
			}
			l.StandBy(true)
			l.RunFor(time.Second)
			l.StandBy(false)
			if l.RunFor(2 * time.Second); l.View().Epoch(0) <= first {
				t.Errorf("epoch %d follows epoch %d", l.View().Epoch(0), first)
			}
		})
	}
}

func TestEpochOneDoesNotReturnWithARestoredLease(t *testing.T) {
	l := protocoltest.NewLoner(protocoltest.TableOf("now", "", 7))
	backup := l.Roster.Ensure("prod").Lease
	l.Observe(lease.Event{Type: lease.Deleted, Records: []lease.Record{backup}}, l.Clock())
	l.Step(l.Clock())
	l.See(backup)
	if l.Step(l.Clock()); l.View().Epoch(0) < 2 {
		t.Errorf("the epoch is %d", l.View().Epoch(0))
	}
}
