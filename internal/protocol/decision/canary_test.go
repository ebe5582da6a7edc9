package decision_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/protocoltest"
	"envshard.dev/envshard/lease"
)

var widgets = format.Kind{Group: "example.com", Version: "v1", Kind: "Widget", Resource: "widgets"}

func asking(data string) []lease.Record {
	return []lease.Record{{Name: "op.canary.envshard.dev", Version: "1", Data: data}}
}

func askingFor(percent int) []lease.Record {
	return asking(fmt.Sprintf(`{"format":1,"environment":"next","percent":%d}`, percent))
}

func viewAt(percent int, p format.Profile) *decision.View {
	return decision.NewView(protocoltest.RosterOf(slices.Concat(protocoltest.CurrentLeases("prod", p), protocoltest.CurrentLeases("next", p), askingFor(percent))...), "prod", protocoltest.Profile, protocoltest.At(0))
}

func TestACanaryGetsItsPercentageOfEveryPartOfThePartitions(t *testing.T) {
	const count = 20_000
	picked := map[int]bool{}
	for _, percent := range []int{0, 1, 10, 30, 99, 100} {
		view := viewAt(percent, protocoltest.Profile)
		var quarters [4]int
		for i := range count {
			name := fmt.Sprint("widget-", i)
			if view.Resolve(protocoltest.Named("apps", name), protocoltest.At(0)).Source == decision.FromCanary {
				picked[i] = true
				quarters[format.PartitionOf("apps", name, false)/64]++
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
	view, picked := viewAt(50, format.Profile{ByNamespace: true}), 0
	for i := range 200 {
		namespace := fmt.Sprint("team-", i)
		a, b := view.Resolve(protocoltest.Named(namespace, "a"), protocoltest.At(0)), view.Resolve(protocoltest.Named(namespace, "b"), protocoltest.At(0))
		if a != b {
			t.Fatalf("%s is split: %+v and %+v", namespace, a, b)
		} else if a.Source == decision.FromCanary {
			picked++
		}
	}
	if picked < 80 || picked > 120 {
		t.Errorf("it has %d of 200 namespaces", picked)
	}
}

func TestWhatWinsOverACanary(t *testing.T) {
	dropped, added := format.Kind{Group: widgets.Group, Kind: "Gadget"}, format.Kind{Group: widgets.Group, Kind: "Gizmo"}
	prod, next := protocoltest.CurrentLeases("prod", format.Profile{Kinds: []format.Kind{widgets, dropped}}), protocoltest.CurrentLeases("next", format.Profile{Kinds: []format.Kind{widgets, added}})
	quarantinedIn := func(environment string) decision.Object {
		return protocoltest.Object(protocoltest.Keys.Pause(), format.Pause{Quarantine: format.Quarantine{Environment: environment}}.String())
	}
	all := slices.Concat(prod, next, askingFor(100))
	ofKind := func(kind string) decision.Object {
		o := protocoltest.Object()
		o.Kind = metav1.GroupKind{Group: widgets.Group, Kind: kind}
		return o
	}
	inRoutedNamespace := protocoltest.Object()
	inRoutedNamespace.NamespaceRoute = "prod"
	for what, c := range map[string]struct {
		leases []lease.Record
		object decision.Object
		want   decision.Source
	}{
		"nothing":                  {all, ofKind("Widget"), decision.FromCanary},
		"a name as typed":          {slices.Concat(prod, next, asking(` {"format": 1, "environment": " Next ", "percent": 100}`+"\r\n")), protocoltest.Object(), decision.FromCanary},
		"a route":                  {all, protocoltest.Object(protocoltest.Keys.Route, "prod"), decision.FromObject},
		"a namespace's route":      {all, inRoutedNamespace, decision.FromNamespace},
		"a loan":                   {slices.Concat(all, protocoltest.LeasesOf("laptop", format.Keeping)), protocoltest.Object(protocoltest.Keys.Loan, "laptop/keeping"), decision.FromLoan},
		"a kind that it lacks":     {all, ofKind("Gadget"), decision.FromDefault},
		"a kind that it adds":      {all, ofKind("Gizmo"), decision.FromDefault},
		"the default's quarantine": {all, quarantinedIn("prod"), decision.FromDefault},
		"its own quarantine":       {all, quarantinedIn("next"), decision.FromCanary},
		"a pause":                  {all, protocoltest.Object(protocoltest.Keys.Pause(), "true"), decision.FromCanary},
		"its absence":              {slices.Concat(prod, next[:1], askingFor(100)), protocoltest.Object(), decision.FromDefault},
		"a keeper alone":           {slices.Concat(prod, protocoltest.LeasesOf("next", format.Keeping), askingFor(100)), protocoltest.Object(), decision.FromDefault},
		"the default as a canary":  {slices.Concat(prod, asking(`{"format":1,"environment":"prod","percent":100}`)), protocoltest.Object(), decision.FromDefault},
	} {
		if got := decision.NewView(protocoltest.RosterOf(c.leases...), "prod", protocoltest.Profile, protocoltest.At(0)).Resolve(c.object, protocoltest.At(0)); got.Source != c.want {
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
		l := protocoltest.NewLoner(slices.Concat(protocoltest.CurrentLeases("next", protocoltest.Profile), asking(data))...)
		if len(l.Problems) != 1 || !strings.Contains(l.Problems[0].Error(), cause) || l.View().Canary().Environment != "" {
			t.Errorf("%s gives %+v and the problems %v, want %q", data, l.View().Canary(), l.Problems, cause)
		}
	}
}
