package decision_test

import (
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/protocoltest"
	"envshard.dev/envshard/internal/protocol/roster"
)

// fleet has prod and laptop at work, only a keeper in kept, and nobody in away.
func fleet() *roster.Roster {
	return protocoltest.RosterOf(slices.Concat(protocoltest.LeasesOf("prod", format.Working), protocoltest.LeasesOf("laptop", format.Working, format.Keeping), protocoltest.LeasesOf("kept", format.Keeping), protocoltest.LeasesOf("away", format.Joining))...)
}

func TestWhatProdDecides(t *testing.T) {
	route, loan, claim := protocoltest.Keys.Route, protocoltest.Keys.Loan, protocoltest.Keys.Claim
	ours := "prod/" + protocoltest.Term("now")
	with := func(o decision.Object, change func(*decision.Object)) decision.Object { change(&o); return o }
	inLaptopNamespace := func(o *decision.Object) { o.NamespaceRoute = "laptop" }
	deleted := func(ago time.Duration) func(*decision.Object) {
		return func(o *decision.Object) {
			o.Meta.SetDeletionTimestamp(&metav1.Time{})
			o.TerminatingSince = protocoltest.At(6*time.Minute - ago)
		}
	}
	for what, c := range map[string]struct {
		object  decision.Object
		action  decision.Action
		problem decision.Problem
	}{
		"new":                       {protocoltest.Object(), decision.Claim, ""},
		"ours":                      {protocoltest.Object(claim, ours), decision.Reconcile, ""},
		"routed away":               {protocoltest.Object(claim, ours, route, "laptop"), decision.Release, ""},
		"routed by its namespace":   {with(protocoltest.Object(), inLaptopNamespace), decision.Ignore, ""},
		"routed past its namespace": {with(protocoltest.Object(route, "prod"), inLaptopNamespace), decision.Claim, ""},
		"falling back":              {protocoltest.Object(route, "away,prod"), decision.Claim, ""},
		"waiting for the absent":    {protocoltest.Object(route, "away"), decision.Ignore, decision.AbsentEnvironment},
		"waiting beside a keeper":   {protocoltest.Object(route, "kept,prod"), decision.Ignore, decision.AbsentEnvironment},
		"misspelt":                  {protocoltest.Object(route, "lapotp"), decision.Ignore, decision.UnknownEnvironment},
		"unreadable, and ours":      {protocoltest.Object(claim, ours, route, "a;b"), decision.Reconcile, decision.UnreadableRoute},
		"unreadable, and new":       {protocoltest.Object(route, "a;b"), decision.Ignore, decision.UnreadableRoute},
		"lent":                      {protocoltest.Object(claim, ours, loan, "laptop/keeping"), decision.Release, ""},
		"lent to a keeper now gone": {protocoltest.Object(claim, ours, loan, "laptop/gone"), decision.Reconcile, ""},
		"still the laptop's":        {protocoltest.Object(claim, "laptop/"+protocoltest.Term("now")), decision.Wait, ""},
		"still the absent's":        {protocoltest.Object(claim, "away/"+protocoltest.Term("now")), decision.Wait, ""},
		"of an ended term":          {protocoltest.Object(claim, "away/"+protocoltest.Term("ended")), decision.Claim, ""},
		"of an unknown term":        {protocoltest.Object(claim, "away/"+protocoltest.Term("unknown")), decision.Wait, ""},
		"of another namespace":      {protocoltest.Object(claim, "prod/"+format.HashNamespace("elsewhere")+"-now"), decision.Ignore, decision.ForeignClaim},
		"with a garbled claim":      {protocoltest.Object(claim, "nonsense!"), decision.Wait, decision.MalformedClaim},
		"without its finalizer":     {with(protocoltest.Object(claim, ours), func(o *decision.Object) { o.Meta.SetFinalizers(nil) }), decision.Repair, ""},
		"without its labels":        {with(protocoltest.Object(claim, ours), func(o *decision.Object) { o.Meta.SetLabels(nil) }), decision.Repair, ""},
		"no longer finalized":       {with(protocoltest.Object(claim, ours), func(o *decision.Object) { o.Finalized = false }), decision.Repair, ""},
		"hidden by our label":       {protocoltest.Object(claim, "prod/"+protocoltest.Term("ended"), route, "laptop"), decision.Unlabel, ""},
		"orphaned a minute ago":     {with(protocoltest.Object(route, "away"), deleted(time.Minute)), decision.Ignore, decision.AbsentEnvironment},
		"orphaned past its grace":   {with(protocoltest.Object(route, "away"), deleted(5*time.Minute)), decision.Claim, ""},
	} {
		now := protocoltest.At(6 * time.Minute)
		view := decision.NewView(fleet(), "prod", protocoltest.Profile, now)
		got := decision.Decide(c.object, view, now)
		if got.Action != c.action || got.Problem != c.problem {
			t.Errorf("%s: got %s (%s) %s, want %s %s", what, got.Action, got.Reason, got.Problem, c.action, c.problem)
		}
		if explained := view.Explain(c.object, got); (explained == "") != (c.problem == "") {
			t.Errorf("%s: the explanation is %q", what, explained)
		}
	}
}

func FuzzClaim(f *testing.F) {
	for _, seed := range []string{"", "/", "prod/", "nonsense!", "laptop/keeping", "prod/" + protocoltest.Term("now"), "away/" + protocoltest.Term("ended"), "prod/" + protocoltest.Term("now") + "/", "\x1b[2J"} {
		f.Add(seed, "", "")
		f.Add("prod/"+protocoltest.Term("now"), seed, "laptop,prod")
	}
	var views []*decision.View
	for _, name := range []string{"prod", "laptop", "away"} {
		views = append(views, decision.NewView(fleet(), name, protocoltest.Profile, protocoltest.At(0)))
	}
	f.Fuzz(func(t *testing.T, claim, loan, route string) {
		if reference, ok := format.ParseReference(claim); ok && (reference.String() != claim || len(validation.IsDNS1123Label(reference.Environment)) > 0) {
			t.Fatalf("%q is read as %+v", claim, reference)
		}
		o := protocoltest.Object(protocoltest.Keys.Claim, claim, protocoltest.Keys.Loan, loan, protocoltest.Keys.Route, route)
		takers := 0
		for _, view := range views {
			verdict := decision.Decide(o, view, protocoltest.At(0))
			switch verdict.Action {
			case decision.Reconcile, decision.Repair, decision.Release:
				takers++
				if claim != view.Claim() {
					t.Fatalf("%s would %s an object whose claim is %q", view.Self(), verdict.Action, claim)
				}
			case decision.Claim:
				takers++
				if claim != "" && !strings.HasSuffix(claim, "/"+protocoltest.Term("ended")) {
					t.Fatalf("%s would replace the claim %q without asking", view.Self(), claim)
				}
			default:
			}
			if message := view.Explain(o, verdict); len(message) > 1024 || strings.ContainsFunc(message, unicode.IsControl) {
				t.Fatalf("the message is not fit for an Event or a terminal: %q", message)
			}
		}
		if takers > 1 {
			t.Fatalf("%d environments would have the object", takers)
		}
	})
}
