package decision_test

import (
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/protocoltest"
	"envshard.dev/envshard/lease"
)

// borrowing returns the Leases of an environment that has only a keeper.
func borrowing(environment string, scopes ...format.LoanScope) []lease.Record {
	records := protocoltest.LeasesOf(environment, format.Keeping)
	records[1].Data = format.Encode(format.InstanceRecord{Format: format.Version, Role: format.Keeping, LoanScopes: scopes})
	return records
}

func TestAScopeLendsObjectsWithNoAnnotation(t *testing.T) {
	widget := metav1.GroupKind{Group: "example.com", Kind: "Widget"}
	for what, c := range map[string]struct {
		scope format.LoanScope
		loan  string
		want  string
	}{
		"its namespace":          {format.LoanScope{Namespace: "apps"}, "", "jane"},
		"another namespace":      {format.LoanScope{Namespace: "other"}, "", "prod"},
		"its labels":             {format.LoanScope{Selector: "app in (a,b)"}, "", "jane"},
		"other labels":           {format.LoanScope{Namespace: "apps", Selector: "app=b"}, "", "prod"},
		"a broken selector":      {format.LoanScope{Selector: "app in ("}, "", "prod"},
		"its kind":               {format.LoanScope{Kind: widget}, "", "jane"},
		"another group's kind":   {format.LoanScope{Kind: metav1.GroupKind{Kind: "Widget"}}, "", "prod"},
		"lent to somebody else":  {format.LoanScope{Namespace: "apps"}, "joe/keeping", "joe"},
		"with a loan that ended": {format.LoanScope{Namespace: "apps"}, "joe/gone", "jane"},
	} {
		o := protocoltest.Object(protocoltest.Keys.Route, "prod", protocoltest.Keys.Loan, c.loan)
		o.Kind = widget
		o.Meta.SetLabels(map[string]string{"app": "a"})
		roster := protocoltest.RosterOf(slices.Concat(borrowing("jane", c.scope), borrowing("joe"))...)
		if got := decision.NewView(roster, "prod", protocoltest.Profile, protocoltest.At(0)).Resolve(o, protocoltest.At(0)); got.Environment != c.want {
			t.Errorf("%s: it goes to %q, want %q", what, got.Environment, c.want)
		}
		late := protocoltest.At(2 * format.MaxLeaseDuration)
		if got := decision.NewView(roster, "prod", protocoltest.Profile, late).Resolve(o, late); got.Environment != "prod" {
			t.Errorf("%s: once the keepers are dead it goes to %q", what, got.Environment)
		}
	}
}

func TestAKeepersRenewalMakesNoNewView(t *testing.T) {
	records := borrowing("jane", format.LoanScope{Selector: "app"})
	l := protocoltest.NewLoner(records...)
	before := l.View()
	records[1].Version = "2"
	l.Observe(lease.Event{Type: lease.Changed, Records: records[1:]}, l.Clock())
	l.RunFor(time.Second / 4)
	if l.View() != before {
		t.Error("the view changed, so every object would be decided again")
	}
}
