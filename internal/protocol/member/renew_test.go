package member_test

import (
	"slices"
	"testing"
	"time"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/protocoltest"
	"envshard.dev/envshard/internal/protocol/roster"
	"envshard.dev/envshard/lease"
)

func TestACrashIsRememberedForThoseWhoDidNotSeeIt(t *testing.T) {
	next := protocoltest.LeasesOf("next", format.Working, format.Leaving)
	l := protocoltest.NewLoner(next...)
	for _, record := range next[1:] {
		record.Version, record.Holder = "2", ""
		l.Observe(lease.Event{Type: lease.Changed, Records: []lease.Record{record}}, l.Clock())
	}
	crashed := func() []string {
		own, _ := l.Own().Record()
		return protocoltest.RosterOf(next[0], own).Environments(protocoltest.At(0))[0].Crashed
	}
	if l.RunFor(protocoltest.LeaseDuration); !slices.Equal(crashed(), []string{"working"}) {
		t.Errorf("a newcomer hears of the crashes %q", crashed())
	}
	if l.RunFor(roster.CrashMemory * protocoltest.LeaseDuration); crashed() != nil {
		t.Errorf("%q is never forgotten", crashed())
	}
}

func TestReportingWorkCostsNoLeaseWrite(t *testing.T) {
	idle, busy := protocoltest.NewLoner(), protocoltest.NewLoner()
	for i := range 100 {
		busy.Report(format.Health{Work: &format.Work{Queue: i}})
		idle.RunFor(time.Second / 2)
		busy.RunFor(time.Second / 2)
	}
	if work := busy.Own().Data.Work; len(busy.Writes) != len(idle.Writes) || work == nil || work.Queue < 94 {
		t.Errorf("%d writes in place of %d, and the Lease has %+v", len(busy.Writes), len(idle.Writes), work)
	}
}

// The release before this one gives up features beside a peer whose Lease lacks these.
func TestALeaseListsWhatTheLastReleaseAsksFor(t *testing.T) {
	can := protocoltest.NewLoner().Own().Data.Can
	for _, asked := range []format.Ability{"partial-drains", "pause", "drain", "load", "canary"} {
		if !slices.Contains(can, asked) {
			t.Errorf("%q is missing from %q", asked, can)
		}
	}
}
