package survey

import (
	"strings"
	"testing"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/internal/protocol/format"
)

func TestAFollowerWhoseRootOnlyTheOperatorKnowsIsListed(t *testing.T) {
	pod := cluster.Object{Kind: format.Kind{Version: "v1", Kind: "Pod", Resource: "pods", Namespaced: true}}
	pod.Namespace, pod.Name = "shop", "web"
	operator := cluster.Operator{Name: "shopkeeper"}
	operator.Controllers = []format.Controller{{Kind: pod.Kind, Placement: format.ByRoot, Root: cluster.NamespaceKind(), CustomRoot: true}}
	q := Inquiry{RootFinder: RootFinder{Operator: operator}}

	answers, err := q.answer(t.Context(), report.Judge{Snapshot: &cluster.Snapshot{Operator: operator}}, []cluster.Object{pod, pod})
	if err != nil || len(answers) != 2 {
		t.Fatalf("got %+v, %v", answers, err)
	}
	_, summary := answers[0].Summary()
	if a := answers[0]; a.State() != "Unknown" || a.Health != report.Unknown || !strings.Contains(summary, "shopkeeper's own code") {
		t.Errorf("its state is %s, its health %s, and the summary %q", a.State(), a.Health, summary)
	}
}
