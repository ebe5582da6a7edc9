package engine

import (
	"testing"

	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/fence"
	"envshard.dev/envshard/internal/protocol/member"
	"envshard.dev/envshard/internal/protocol/protocoltest"
)

// A steered is one object's machine at the fence of a real member, with the test in place of its steps.
type steered struct {
	*fence.Access
	loner   *protocoltest.Loner
	machine Object
}

func steer(l *protocoltest.Loner) *steered {
	config := &member.Config{Environment: "prod", LeaseDuration: protocoltest.LeaseDuration, Profile: protocoltest.Profile}
	return &steered{l.Fence().NewAccess(protocoltest.Object().Partition, func() {}), l, NewObject(&Kind{Config: config}, protocoltest.Object().Partition)}
}

// admit returns an object of the member's, and a machine that admits its reconciles.
func admit(l *protocoltest.Loner) (decision.Object, *steered) {
	o, s := protocoltest.Object(keys.Claim, l.View().Claim()), steer(l)
	s.next(o)
	s.machine.saw(decision.CatchUp, o.Meta.GetResourceVersion())
	s.next(o)
	return o, s
}

func (s *steered) next(o decision.Object) decision.Verdict {
	v, _ := s.machine.next(o, s.Access, s.loner.Member, s.loner.Clock())
	return v
}

func (s *steered) expect(t *testing.T, o decision.Object, want decision.Action) {
	t.Helper()
	if got := s.next(o); got.Action != want {
		t.Fatalf("at %s the step is %s (%s), want %s", s.loner.Now, got.Action, got.Reason, want)
	}
}
