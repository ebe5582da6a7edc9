package decision_test

import (
	"strings"
	"testing"

	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/protocoltest"
	"envshard.dev/envshard/internal/protocol/roster"
)

func TestAnExplanationMakesSenseWithNoEnvironmentToList(t *testing.T) {
	for _, c := range []struct {
		roster  *roster.Roster
		problem decision.Problem
		want    string
	}{
		{protocoltest.RosterOf(), decision.UnknownEnvironment, "is known. Nor has any other. Start it"},
		{protocoltest.RosterOf(protocoltest.LeasesOf("away", format.Joining)...), decision.AbsentEnvironment, "has no working instance. Nor has any other environment. Start one"},
		{protocoltest.RosterOf(protocoltest.LeasesOf("prod", format.Working)...), decision.UnknownEnvironment, "is known. These exist: prod. Start it"},
		{protocoltest.RosterOf(protocoltest.LeasesOf("prod", format.Working)...), decision.AbsentEnvironment, "has no working instance. These have one: prod. Start one"},
	} {
		verdict := decision.Verdict{Problem: c.problem, Route: decision.Route{Environment: "away"}}
		if got := decision.NewView(c.roster, "prod", protocoltest.Profile, protocoltest.At(0)).Explain(protocoltest.Object(), verdict); !strings.Contains(got, c.want) {
			t.Errorf("got %q, want %q in it", got, c.want)
		}
	}
}
