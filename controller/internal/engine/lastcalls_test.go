package engine

import (
	"testing"
	"time"

	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/protocoltest"
)

func (s *steered) expectDeparted(t *testing.T, want decision.Action) {
	t.Helper()
	l := s.loner
	if got := lastCalls(s.Access, l.Clock()); got.Action != want {
		t.Fatalf("at %s the step for the deleted object is %s (%s), want %s", l.Now, got.Action, got.Reason, want)
	}
	permit := s.Begin(l.Clock())
	if (permit != nil) != (want == decision.Admit || want == decision.Reconcile) {
		t.Fatalf("after %s, a reconcile can begin: %t", want, permit != nil)
	}
	if permit != nil {
		permit.End(l.Clock())
	}
}

// rejoin takes every partition from the member, and gives it back.
func rejoin(l *protocoltest.Loner) {
	own, _ := l.Own().Record()
	own.Holder, own.Version = "", "revoked"
	l.See(own)
	l.RunFor(2 * time.Second)
}

func TestAnObjectDeletedWhileItIsRelinquishedGetsItsLastCallsIfThatIsSafe(t *testing.T) {
	for what, c := range map[string]struct {
		meanwhile func(*protocoltest.Loner)
		want      decision.Action
	}{
		"in a handover":           {func(*protocoltest.Loner) {}, decision.Admit},
		"as the instance leaves":  {func(l *protocoltest.Loner) { l.Leave(); l.RunFor(time.Second) }, decision.Admit},
		"after the drain timeout": {func(l *protocoltest.Loner) { l.RunFor(protocoltest.DrainTimeout) }, decision.Relinquish},
		"without a valid Lease":   {func(l *protocoltest.Loner) { l.Suspend(true) }, decision.Relinquish},
		"under a new identity":    {rejoin, decision.Relinquish},
		"in a new term":           {func(l *protocoltest.Loner) { l.See(protocoltest.TableOf("next", "", 1)); l.RunFor(time.Second) }, decision.Relinquish},
	} {
		t.Run(what, func(t *testing.T) {
			l := protocoltest.NewLoner()
			o, s := admit(l)
			o.Meta.GetAnnotations()[keys.Route] = "laptop"
			s.expect(t, o, decision.Relinquish)
			c.meanwhile(l)
			if s.expectDeparted(t, c.want); c.want == decision.Admit {
				s.expectDeparted(t, decision.Reconcile)
			}
			l.RunFor(protocoltest.DrainTimeout)
			s.expectDeparted(t, decision.Relinquish)
		})
	}
}

func TestTheOwnerOfAPartitionMayAdoptADeletedObject(t *testing.T) {
	for what, c := range map[string]struct {
		before func(*protocoltest.Loner, *steered)
		want   decision.Action
	}{
		"never asked":                  {func(*protocoltest.Loner, *steered) {}, decision.Admit},
		"asked under an earlier epoch": {func(l *protocoltest.Loner, c *steered) { c.next(protocoltest.Object()); rejoin(l) }, decision.Admit},
		"never asked, and not ours":    {func(l *protocoltest.Loner, _ *steered) { l.StandBy(true); l.RunFor(time.Second) }, decision.Relinquish},
		"asked, and being drained":     {func(l *protocoltest.Loner, c *steered) { c.next(protocoltest.Object()); l.Leave(); l.Step(l.Clock()) }, decision.Relinquish},
	} {
		t.Run(what, func(t *testing.T) {
			l := protocoltest.NewLoner()
			s := steer(l)
			c.before(l, s)
			s.machine.adopt(s.Access, l.Clock())
			s.expectDeparted(t, c.want)
		})
	}
}

func TestAClaimFromAnEarlierEpochGivesNoRightToTheLastCalls(t *testing.T) {
	l := protocoltest.NewLoner()
	s := steer(l)
	s.expect(t, protocoltest.Object(), decision.Claim)
	rejoin(l)
	locked := s.Lock()
	locked.Open(s.machine.progress.epoch, l.Clock())
	locked.Unlock()
	s.expectDeparted(t, decision.Relinquish)
}
