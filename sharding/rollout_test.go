package sharding

import (
	"encoding/json"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"envshard.dev/envshard/internal/rollout"
	"envshard.dev/envshard/lease"
)

func storing(t *testing.T, c Canary) []lease.Record {
	request, err := rosterOf().SetCanary(c)
	if err != nil {
		t.Fatal(err)
	}
	return []lease.Record{request.Record}
}

// An instance of the release before rollouts goes by the environment and the percentage alone.
// Whatever the plan, every instance must pick the objects that it does.
func TestWhoGetsAnObjectByScopeBuildAndRelease(t *testing.T) {
	running := func(environment, build string, can ...ability) []lease.Record {
		records := currentLeases(environment, profile)
		records[1].Data = encode(instanceRecord{Format: format, Role: Working, Build: build, Can: append(can, "canary")})
		return records
	}
	prod, oldProd, next, other := running("prod", "", rollouts), running("prod", ""), running("next", "amd64-a", rollouts), running("next", "amd64-b", rollouts)
	whole := Canary{Environment: "next", Percent: 100, Build: rollout.BuildOf("amd64-a", "")}
	scoped, rejected := whole, Canary{Environment: "next", Percent: 100, Rejected: whole.Build}
	scoped.Plan.Scope = rollout.Scope{Namespace: "team-b", Selector: "tier=test"}
	in := func(namespace, tier string) Object {
		return Object{Meta: &metav1.ObjectMeta{Namespace: namespace, Name: "x", Labels: map[string]string{"tier": tier}}, Keys: &keys}
	}
	for what, c := range map[string]struct {
		prod, next []lease.Record
		canary     Canary
		object     Object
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
		view := rosterOf(slices.Concat(c.prod, c.next, storing(t, c.canary))...).View("prod", profile, at(0))
		if got := view.Resolve(c.object, at(0)).Environment; got != c.want {
			t.Errorf("with %s: it goes to %s, want %s", what, got, c.want)
		}
	}
	var asOlder struct{ Percent int }
	if err := json.Unmarshal([]byte(storing(t, scoped)[0].Data), &asOlder); err != nil || asOlder.Percent != 0 {
		t.Errorf("an older release reads %d%% of a canary with a scope: %v", asOlder.Percent, err)
	}
}

// Never change these files. A field that is lost or renamed does not come back as it was.
func TestWhatIsStoredForARolloutIsReadWhole(t *testing.T) {
	readBack[canaryRecord](t, "testdata/format-1-rollout/canary.json")
	readBack[instanceRecord](t, "testdata/format-1-rollout/instance.json")
}
