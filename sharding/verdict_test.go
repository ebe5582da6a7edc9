package sharding

import (
	"strings"
	"testing"
)

func TestAnExplanationMakesSenseWithNoEnvironmentToList(t *testing.T) {
	for _, c := range []struct {
		roster  *Roster
		problem Problem
		want    string
	}{
		{rosterOf(), UnknownEnvironment, "is known. Nor has any other. Start it"},
		{rosterOf(leasesOf("away", Joining)...), AbsentEnvironment, "has no working instance. Nor has any other environment. Start one"},
		{rosterOf(leasesOf("prod", Working)...), UnknownEnvironment, "is known. These exist: prod. Start it"},
		{rosterOf(leasesOf("prod", Working)...), AbsentEnvironment, "has no working instance. These have one: prod. Start one"},
	} {
		verdict := Verdict{Problem: c.problem, Route: Route{Environment: "away"}}
		if got := c.roster.View("prod", profile, at(0)).Explain(object(), verdict); !strings.Contains(got, c.want) {
			t.Errorf("got %q, want %q in it", got, c.want)
		}
	}
}
