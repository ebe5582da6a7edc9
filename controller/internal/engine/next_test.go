package engine

import (
	"errors"
	"strings"
	"testing"
	"time"

	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/fence"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/protocoltest"
)

func TestNoReconcileBeginsOnAStaleCopy(t *testing.T) {
	for what, c := range map[string]struct {
		live, cached string
		meanwhile    decision.Action
	}{
		"numbers":             {"12", "100", decision.Wait},
		"an aggregated API's": {"opaque", "opaque", decision.CatchUp},
	} {
		t.Run(what, func(t *testing.T) {
			l := protocoltest.NewLoner()
			o := protocoltest.Object(keys.Claim, l.View().Claim())
			s := steer(l)
			s.expect(t, o, decision.CatchUp)
			s.machine.saw(decision.CatchUp, c.live)
			s.expect(t, o, c.meanwhile)
			if s.Begin(l.Clock()) != nil {
				t.Fatal("a reconcile began")
			}
			o.Meta.SetResourceVersion(c.cached)
			s.expect(t, o, decision.Admit)
			s.expect(t, o, decision.Reconcile)
		})
	}
}

func TestAHandoverCancelsASlowReconcileAndWaitsForIt(t *testing.T) {
	l := protocoltest.NewLoner()
	o, s := admit(l)
	permit := s.Begin(l.Clock())
	o.Meta.GetAnnotations()[keys.Route] = "laptop"
	s.expect(t, o, decision.Wait)
	if s.Begin(l.Clock()) != nil {
		t.Error("a reconcile began during the drain")
	}
	if l.RunFor(protocoltest.DrainTimeout - time.Second); permit.Err() != nil {
		t.Errorf("cancelled before the drain timeout: %v", permit.Err())
	}
	if l.RunFor(time.Second); !errors.Is(permit.Err(), fence.ErrDrained) {
		t.Errorf("after the drain timeout the permit says %v", permit.Err())
	}
	l.RunFor(10 * protocoltest.DrainTimeout)
	s.expect(t, o, decision.Wait)
	permit.End(l.Clock())
	s.expect(t, o, decision.Relinquish)
	s.Close(l.Clock())
	s.expect(t, o, decision.Release)
}

func TestAnObjectLeavesOnlyOnceItsWritesHaveEnded(t *testing.T) {
	l := protocoltest.NewLoner()
	o, s := admit(l)
	permit := s.Begin(l.Clock())
	if _, err := permit.BeginWrite(l.Clock()); err != nil {
		t.Fatal(err)
	}
	o.Meta.GetAnnotations()[keys.Route] = "laptop"
	s.expect(t, o, decision.Wait)
	permit.End(l.Clock())
	l.RunFor(time.Minute)
	s.expect(t, o, decision.Wait)

	permit.EndWrite(true, l.Clock())
	l.RunFor(protocoltest.LeaseDuration - time.Second)
	s.expect(t, o, decision.Wait)
	l.RunFor(time.Second)
	s.expect(t, o, decision.Relinquish)
}

func TestALapseCancelsAReconcileAndTheNextRenewalAdmitsAnother(t *testing.T) {
	l := protocoltest.NewLoner()
	o, s := admit(l)
	permit, identity := s.Begin(l.Clock()), l.View().Identity()
	l.Now += protocoltest.LeaseDuration
	if s.Begin(l.Clock()) != nil {
		t.Error("a reconcile began past the deadline, before the member had noticed")
	}
	if l.RunFor(time.Second); !errors.Is(permit.Err(), fence.ErrLapsed) || l.View().Identity() != identity {
		t.Errorf("the permit says %v, and %s is now %s", permit.Err(), identity, l.View().Identity())
	}
	s.expect(t, o, decision.Admit)
}

func TestTheCheckBeforeAReconcileDoesNotAllocate(t *testing.T) {
	l := protocoltest.NewLoner()
	o, s := admit(l)
	o.Meta.GetAnnotations()[keys.Route] = "laptop,prod"
	view, now := l.View(), l.Clock()
	for what, check := range map[string]func(){
		"Begin and End": func() { s.Begin(now).End(now) },
		"PartitionOf":   func() { format.PartitionOf("apps", "x", false) },
		"Decide":        func() { decision.Decide(o, view, now) },
	} {
		if n := testing.AllocsPerRun(100, check); n != 0 {
			t.Errorf("%s: %v allocations", what, n)
		}
	}
}

func TestASuspensionDoesNotWaitForAStep(t *testing.T) {
	l := protocoltest.NewLoner()
	o, s := admit(l)
	l.Suspend(true)
	if s.Begin(l.Clock()) != nil {
		t.Fatal("a reconcile began")
	}
	l.RunFor(time.Second)
	l.Suspend(false)
	l.RunFor(time.Second)
	s.expect(t, o, decision.Admit)
}

func TestACacheThatStaysBehindIsAStallInTheLease(t *testing.T) {
	l := protocoltest.NewLoner()
	o, s := admit(l)
	s.machine.saw(decision.Repair, "11")
	s.expect(t, o, decision.Wait)
	l.RunFor(5 * protocoltest.LeaseDuration)
	if stall := l.Roster.Environments(l.Clock())[0].Instances[0].Stall; stall.Reason != "CacheBehind" {
		t.Errorf("its Lease says %+v", stall)
	}
	o.Meta.SetResourceVersion("11")
	s.expect(t, o, decision.Reconcile)
	if l.RunFor(time.Second); l.Stall() != (format.Stall{}) {
		t.Errorf("%+v outlasts its cause", l.Stall())
	}
}

func TestNothingIsReservedBesideAReleaseThatWouldNotHonourIt(t *testing.T) {
	l, o := protocoltest.NewLoner(protocoltest.LeasesOf("laptop", format.Working)...), protocoltest.Object()
	o.Finalized = false
	s := steer(l)
	refuseFor := func(d time.Duration) (v decision.Verdict) {
		for end := l.Now + d; l.Now < end; l.RunFor(time.Second) {
			if v = s.next(o); v.Action == decision.Claim {
				s.machine.keepsRefusing(l.Clock())
				v = s.next(o)
			}
		}
		return v
	}
	if v := refuseFor(5 * protocoltest.LeaseDuration); v.Action != decision.Wait || !strings.Contains(v.Reason, "refuses its claim") {
		t.Errorf("beside it, the verdict is to %s: %s", v.Action, v.Reason)
	}
	released := protocoltest.LeasesOf("laptop", format.Working)[1]
	released.Holder, released.Version = "", "2"
	l.See(released)
	if v := refuseFor(3 * time.Second); v.Action != decision.CatchUp {
		t.Errorf("once it has gone, the verdict is to %s: %s", v.Action, v.Reason)
	}
}

func TestAQuarantineOutlastsAPauseAboveIt(t *testing.T) {
	l := protocoltest.NewLoner()
	o, s := admit(l)
	quarantine := format.Pause{Quarantine: format.Quarantine{Environment: "prod", Content: format.ContentOf(o.Meta, o.Keys)}}
	o.Meta.GetAnnotations()[keys.Pause()] = format.Pauses{quarantine, {By: "ann", Until: time.Unix(-1, 0)}}.String()
	if v := s.next(o); v.Action != decision.EndPause || v.Pause == nil || *v.Pause != quarantine {
		t.Errorf("the verdict is %+v", v)
	}
}
