package cli

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/test/internal/harness"
)

func TestAReadOutsideTheObjectsNamespacesSaysHowToWidenThem(t *testing.T) {
	s, _ := newProduction(t, "elsewhere", "everywhere")
	expectText(t, s.diff(2, "tokens", s.candidate("--steps")...).Stdout,
		"cannot read ConfigMap in the namespace kube-public", "Add --also-read kube-public", "cannot read ConfigMap in all namespaces", "Add --also-read '*'")
	s.diff(1, "token/elsewhere --also-read Kube-Public,default", s.candidate("--steps")...)
	s.diff(1, "tokens --also-read *", s.candidate("--steps")...)
	expectText(t, s.diff(2, "tokens --also-read team_a", s.candidate("--steps")...).Stderr, "--also-read", "team_a")

	// Not even a script that drops the variables widens a borrower's cache.
	command := append([]string{"sh", "-c", `unset ENVSHARD_LENT_NAMESPACES; exec "$@"`, "sh"}, s.candidate("--steps")...)
	borrow := s.borrow("token/elsewhere -e laptop", command...)
	borrow.AwaitLog("ENVSHARD_LENT_NAMESPACES=" + s.name)
	borrow.AwaitLog("Add --also-read kube-public")
	cluster.Create(t, &corev1.Secret{ObjectMeta: s.meta("watched")})
	borrow.AwaitLog("the handler's list gave <nil>")
	s.refuse("borrow token/everywhere -e laptop -- true", `another "envshard borrow" on this host lends to "laptop"`, "--environment")
}

func TestABorrowerIsToldOfAPause(t *testing.T) {
	s, _ := newProduction(t, "ci", "other")
	s.run("pause token/ci --reason migration")
	borrow := s.borrow("token/ci token/other -e laptop", s.operator()...)
	borrow.AwaitLog("laptop does not reconcile token/ci in " + s.name + ", which is paused")
	s.await("laptop", "other")
	if logs := borrow.Logs(); strings.Contains(logs, "now works on") {
		t.Fatalf("it says that all is well:\n%s", logs)
	}
	expectText(t, borrow.Logs(), "by "+s.name, "migration")
	s.run("resume token/ci")
	borrow.AwaitLog("laptop now works on the 2 objects")
}

func TestAnOrdinaryLoanRaisesNoWarning(t *testing.T) {
	s, _ := newProduction(t, "ci", "lost")
	s.borrow("token/ci -e laptop").AwaitLog("Waiting for the operator")
	s.await("", "ci")
	// Events are sent in order, so one about the loan would come before this one.
	s.annotate("lost", s.key("environment"), "laptop")
	var warnings corev1.EventList
	harness.Eventually(t, "the warning about a route", func() error {
		harness.Must(t, cluster.Client.List(t.Context(), &warnings, client.InNamespace(s.name), client.MatchingFields{"type": corev1.EventTypeWarning}))
		return harness.Expect(len(warnings.Items) > 0, "there is none")
	})
	expectEqual(t, "the object of the first warning", warnings.Items[0].InvolvedObject.Name, "lost")
}
