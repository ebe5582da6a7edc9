package decision_test

import (
	"encoding/json"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/protocoltest"
	"envshard.dev/envshard/internal/rollout"
	"envshard.dev/envshard/lease"
)

func storing(t *testing.T, c format.Canary) []lease.Record {
	request, err := protocoltest.RosterOf().SetCanary(c)
	if err != nil {
		t.Fatal(err)
	}
	return []lease.Record{request.Record}
}

// An instance of the release before rollouts goes by the environment and the percentage alone.
// Whatever the plan, every instance must pick the objects that it does.
func TestWhoGetsAnObjectByScopeBuildAndRelease(t *testing.T) {
	running := func(environment, build string, can ...format.Ability) []lease.Record {
		records := protocoltest.CurrentLeases(environment, protocoltest.Profile)
		records[1].Data = format.Encode(format.InstanceRecord{Format: format.Version, Role: format.Working, Build: build, Can: append(can, "canary")})
		return records
	}
	prod, oldProd, next, other := running("prod", "", format.CanRollOut), running("prod", ""), running("next", "amd64-a", format.CanRollOut), running("next", "amd64-b", format.CanRollOut)
	whole := format.Canary{Environment: "next", Percent: 100, Build: rollout.BuildOf("amd64-a", "")}
	scoped, rejected := whole, format.Canary{Environment: "next", Percent: 100, Rejected: whole.Build}
	scoped.Plan.Scope = rollout.Scope{Namespace: "team-b", Selector: "tier=test"}
	in := func(namespace, tier string) decision.Object {
		return decision.Object{Meta: &metav1.ObjectMeta{Namespace: namespace, Name: "x", Labels: map[string]string{"tier": tier}}, Keys: &protocoltest.Keys}
	}
	for what, c := range map[string]struct {
		prod, next []lease.Record
		canary     format.Canary
		object     decision.Object
		want       string
	}{
		"its build":                      {prod, next, whole, in("team-a", ""), "next"},
		"another build":                  {prod, other, whole, in("team-a", ""), "prod"},
		"another build beside old prod":  {oldProd, other, whole, in("team-a", ""), "next"},
		"a build that was rolled back":   {prod, next, rejected, in("team-a", ""), "prod"},
		"the build after that one":       {prod, other, rejected, in("team-a", ""), "next"},
		"its scope":                      {prod, next, scoped, in("team-b", "test"), "next"},
		"another namespace":              {prod, next, scoped, in("team-a", "test"), "prod"},
		"other labels":                   {prod, next, scoped, in("team-b", "live"), "prod"},
		"its scope beside an older prod": {oldProd, next, scoped, in("team-b", "test"), "prod"},
	} {
		view := decision.NewView(protocoltest.RosterOf(slices.Concat(c.prod, c.next, storing(t, c.canary))...), "prod", protocoltest.Profile, protocoltest.At(0))
		if got := view.Resolve(c.object, protocoltest.At(0)).Environment; got != c.want {
			t.Errorf("with %s: it goes to %s, want %s", what, got, c.want)
		}
	}
	var asOlder struct{ Percent int }
	if err := json.Unmarshal([]byte(storing(t, scoped)[0].Data), &asOlder); err != nil || asOlder.Percent != 0 {
		t.Errorf("an older release reads %d%% of a canary with a scope: %v", asOlder.Percent, err)
	}
}
