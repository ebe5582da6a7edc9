package sharding

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"envshard.dev/envshard/lease"
)

var widgets = Kind{Group: "example.com", Version: "v1", Kind: "Widget", Resource: "widgets"}

// currentLeases are those of an environment with one working instance of this release.
func currentLeases(environment string, p Profile) []lease.Record {
	records := leasesOf(environment, Working)
	records[0].Data = encode(environmentRecord{Format: format, Term: term("now"), Profile: p})
	records[1].Data = encode(instanceRecord{Format: format, Role: Working, Can: abilities()})
	return records
}

func asking(data string) []lease.Record {
	return []lease.Record{{Name: "op.canary.envshard.dev", Version: "1", Data: data}}
}

func askingFor(percent int) []lease.Record {
	return asking(fmt.Sprintf(`{"format":1,"environment":"next","percent":%d}`, percent))
}

func viewAt(percent int, p Profile) *View {
	return rosterOf(slices.Concat(currentLeases("prod", p), currentLeases("next", p), askingFor(percent))...).View("prod", profile, at(0))
}

func named(namespace, name string) Object {
	return Object{Meta: &metav1.ObjectMeta{Namespace: namespace, Name: name}, Keys: &keys}
}

func TestACanaryGetsItsPercentageOfEveryPartOfThePartitions(t *testing.T) {
	const count = 20_000
	picked := map[int]bool{}
	for _, percent := range []int{0, 1, 10, 30, 99, 100} {
		view := viewAt(percent, profile)
		var quarters [4]int
		for i := range count {
			name := fmt.Sprint("widget-", i)
			if view.Resolve(named("apps", name), at(0)).Source == FromCanary {
				picked[i] = true
				quarters[PartitionOf("apps", name, false)/64]++
			} else if picked[i] {
				t.Fatalf("%d%% takes %s back", percent, name)
			}
		}
		for _, n := range quarters {
			if want := count / 4 * percent / 100; n < want*9/10-15 || n > want*11/10+15 || (percent%100 == 0 && len(picked) != 4*want) {
				t.Errorf("at %d%%, the quarters of the partitions have %v", percent, quarters)
			}
		}
	}
}

func TestACanaryKeepsANamespaceWholeIfItsPartitionsDo(t *testing.T) {
	view, picked := viewAt(50, Profile{ByNamespace: true}), 0
	for i := range 200 {
		namespace := fmt.Sprint("team-", i)
		a, b := view.Resolve(named(namespace, "a"), at(0)), view.Resolve(named(namespace, "b"), at(0))
		if a != b {
			t.Fatalf("%s is split: %+v and %+v", namespace, a, b)
		} else if a.Source == FromCanary {
			picked++
		}
	}
	if picked < 80 || picked > 120 {
		t.Errorf("it has %d of 200 namespaces", picked)
	}
}

func TestWhatWinsOverACanary(t *testing.T) {
	dropped, added := Kind{Group: widgets.Group, Kind: "Gadget"}, Kind{Group: widgets.Group, Kind: "Gizmo"}
	prod, next := currentLeases("prod", Profile{Kinds: []Kind{widgets, dropped}}), currentLeases("next", Profile{Kinds: []Kind{widgets, added}})
	quarantinedIn := func(environment string) Object {
		return object(keys.Pause(), Pause{Quarantine: Quarantine{Environment: environment}}.String())
	}
	all := slices.Concat(prod, next, askingFor(100))
	ofKind := func(kind string) Object {
		o := object()
		o.Kind = metav1.GroupKind{Group: widgets.Group, Kind: kind}
		return o
	}
	inRoutedNamespace := object()
	inRoutedNamespace.NamespaceRoute = "prod"
	for what, c := range map[string]struct {
		leases []lease.Record
		object Object
		want   Source
	}{
		"nothing":                  {all, ofKind("Widget"), FromCanary},
		"a name as typed":          {slices.Concat(prod, next, asking(` {"format": 1, "environment": " Next ", "percent": 100}`+"\r\n")), object(), FromCanary},
		"a route":                  {all, object(keys.Route, "prod"), FromObject},
		"a namespace's route":      {all, inRoutedNamespace, FromNamespace},
		"a loan":                   {slices.Concat(all, leasesOf("laptop", Keeping)), object(keys.Loan, "laptop/keeping"), FromLoan},
		"a kind that it lacks":     {all, ofKind("Gadget"), FromDefault},
		"a kind that it adds":      {all, ofKind("Gizmo"), FromDefault},
		"the default's quarantine": {all, quarantinedIn("prod"), FromDefault},
		"its own quarantine":       {all, quarantinedIn("next"), FromCanary},
		"a pause":                  {all, object(keys.Pause(), "true"), FromCanary},
		"its absence":              {slices.Concat(prod, next[:1], askingFor(100)), object(), FromDefault},
		"a keeper alone":           {slices.Concat(prod, leasesOf("next", Keeping), askingFor(100)), object(), FromDefault},
		"the default as a canary":  {slices.Concat(prod, asking(`{"format":1,"environment":"prod","percent":100}`)), object(), FromDefault},
	} {
		if got := rosterOf(c.leases...).View("prod", profile, at(0)).Resolve(c.object, at(0)); got.Source != c.want {
			t.Errorf("with %s: got %+v, want the source %q", what, got, c.want)
		}
	}
}

func TestAnUnreadableCanaryGetsNothingAndIsReportedOnce(t *testing.T) {
	for data, cause := range map[string]string{
		`{"format":1,"environment":"next","percent":101}`:   "not from 0 to 100",
		`{"format":1,"environment":"next","percent":"10%"}`: "percent",
		`{"format":1,"environment":"a.b","percent":10}`:     "not a valid name",
		`{"format":1,"percent":10}`:                         `no "environment"`,
		`{"environment":"next","percent":10}`:               "no format",
	} {
		l := newLoner(slices.Concat(currentLeases("next", profile), asking(data))...)
		if len(l.problems) != 1 || !strings.Contains(l.problems[0].Error(), cause) || l.View().Canary().Environment != "" {
			t.Errorf("%s gives %+v and the problems %v, want %q", data, l.View().Canary(), l.problems, cause)
		}
	}
}

func TestACanaryEndsWithItsLease(t *testing.T) {
	next := currentLeases("next", profile)
	for _, event := range []lease.Event{{Type: lease.Deleted, Records: askingFor(10)}, {Type: lease.Listed, Records: next}} {
		roster := rosterOf(slices.Concat(next, askingFor(10))...)
		roster.Observe(event, at(0))
		if canary, err := roster.Canary(); canary.Environment != "" || err != nil {
			t.Errorf("after %+v there is %+v, %v", event, canary, err)
		}
	}
}

// Two releases must pick the same objects, or some would have no owner.
func TestTheStoredCanaryPicksTheSameObjectsForEver(t *testing.T) {
	text, err := os.ReadFile("testdata/format-1-canary/lease.yaml")
	var stored coordinationv1.Lease
	if err == nil {
		err = yaml.UnmarshalStrict(text, &stored)
	}
	if err != nil {
		t.Fatal(err)
	}
	view := rosterOf(append(currentLeases("next", profile), lease.RecordOf(&stored))...).View("prod", profile, at(0))
	var picked []rune
	for name := 'a'; name <= 'z'; name++ {
		if view.Resolve(named("apps", string(name)), at(0)).Environment == "next" {
			picked = append(picked, name)
		}
	}
	if want := "dgklqux"; string(picked) != want {
		t.Errorf("it picks %q, want %q", string(picked), want)
	}
	rewritten[canaryRecord](t, lease.RecordOf(&stored).Data)
}

// Never change these files. A field that is lost or renamed does not come back as it was.
func TestWhatIsStoredForCanaryAndTopIsReadWhole(t *testing.T) {
	readBack[canaryRecord](t, "testdata/format-1-canary/canary.json")
	readBack[instanceRecord](t, "testdata/format-1-canary/instance.json")
	readBack[instanceRecord](t, "testdata/format-1-trigger/instance.json")
}

func readBack[R record](t *testing.T, file string) {
	text, err := os.ReadFile(file)
	if decoded, _ := decode[R](string(text)); err != nil || encode(decoded) != string(text) {
		t.Errorf("%s comes back as %s: %v", file, encode(decoded), err)
	}
}

func TestACrashIsRememberedForThoseWhoDidNotSeeIt(t *testing.T) {
	next := leasesOf("next", Working, Leaving)
	l := newLoner(next...)
	for _, record := range next[1:] {
		record.Version, record.Holder = "2", ""
		l.Observe(lease.Event{Type: lease.Changed, Records: []lease.Record{record}}, l.clock())
	}
	crashed := func() []string {
		own, _ := l.ownInstance().Record()
		return rosterOf(next[0], own).Environments(at(0))[0].Crashed
	}
	if l.run(leaseDuration); !slices.Equal(crashed(), []string{"working"}) {
		t.Errorf("a newcomer hears of the crashes %q", crashed())
	}
	if l.run(crashMemory * leaseDuration); crashed() != nil {
		t.Errorf("%q is never forgotten", crashed())
	}
}

func TestReportingWorkCostsNoLeaseWrite(t *testing.T) {
	idle, busy := newLoner(), newLoner()
	for i := range 100 {
		busy.Report(Health{Work: &Work{Queue: i}})
		idle.run(time.Second / 2)
		busy.run(time.Second / 2)
	}
	if work := busy.ownInstance().record.Work; len(busy.writes) != len(idle.writes) || work == nil || work.Queue < 94 {
		t.Errorf("%d writes in place of %d, and the Lease has %+v", len(busy.writes), len(idle.writes), work)
	}
}
