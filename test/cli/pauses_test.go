package cli

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"envshard.dev/envshard/test/internal/harness"
)

// as returns the site with another user.
func (s *site) as(user string) *site {
	other := *s
	other.user = cluster.AsAdmin(s.t, s.name+"-"+user)
	return &other
}

func TestOnePersonsPauseNeverEndsAnothers(t *testing.T) {
	s, _ := newProduction(t, "db", "witness")
	bob := s.as("bob")
	s.run("pause token/db --reason migration")
	bob.run("pause token/db --for 1s")
	bob.run("pause namespace/" + s.name + " --for 2s")
	// The witness is reconciled only when the namespace's pause has run out.
	s.expectUnreconciled("db", "witness")

	expectText(t, harness.Run(t, bob.command("resume namespace/"+s.name)).Stderr, "token/db in "+s.name+" stays paused", "nothing was resumed")

	bob.run("pause token/db --reason backup")
	expectText(t, s.run("explain token/db").Stdout, "Paused: by "+s.name+" at", ": migration", "Paused: by "+s.name+"-bob at", ": backup")
	expectText(t, bob.run("resume token/db").Stderr, "token/db in "+s.name+" stays paused, by "+s.name+" at")
	again := harness.Run(t, bob.command("resume token/db"))
	expectEqual(t, "the exit code of a resume that ends nothing", again.Code, 1)
	expectText(t, again.Stderr, "--force")
	s.expectUnreconciled("db", "witness")

	bob.run("resume token/db --force")
	s.await("prod", "db")
	s.expectAnnotation("db", "paused", "")
}

func TestAWidePauseTakesOneWriteAndCoversWhatComesLater(t *testing.T) {
	t.Parallel()
	for name, what := range map[string]string{"namespace": "namespace/OURS", "operator": "--all -A"} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			what := strings.ReplaceAll(what, "OURS", s.name)
			s.createAiling("old", "")
			prod := s.startPatient()
			prod.AwaitLog("reconciling old")
			expectText(t, s.run("pause "+what+" --reason incident").Stdout, name+"/"+s.name+" paused")

			// The pause outlasts every instance that has heard of it.
			prod.Terminate()
			prod = s.startPatient()
			later := s.createAiling("later", "")
			cluster.Create(t, &corev1.ConfigMap{ObjectMeta: childOf(later, "follower", "")},
				&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: s.name, Name: "rootless"}}, &corev1.ServiceAccount{ObjectMeta: childOf(later, "unsharded", "")})
			s.awaitHeld("prod", 2)
			expectText(t, s.run("status").Stdout, "Paused: the ", "incident", "Paused: 2 objects")
			expectText(t, s.run("explain token/later").Stdout, "incident", "does not reconcile it while it is paused")
			harness.Consistently(t, "no reconcile", time.Second, func() error { return harness.Expect(!strings.Contains(prod.Logs(), "reconciling "), "%s", prod.Logs()) })

			s.run("resume " + what)
			for _, name := range []string{"old", "later", "follower", "rootless", "unsharded"} {
				prod.AwaitLog(fmt.Sprintf("reconciling %s,", name))
			}
			cluster.ExpectWrites(t, s.byCLI("leases"), 2)
			cluster.ExpectWrites(t, s.byCLI("tokens"), 0)
		})
	}
}

func TestResumingTheOperatorSaysThatItEndsNoObjectsPause(t *testing.T) {
	s, _ := newProduction(t, "db")
	s.run("pause token/db")
	expectText(t, s.run("resume --all -A").Stderr, "resume TYPE --all -A")
}

func TestReleaseSaysWhichPausesItEnds(t *testing.T) {
	s, prod := newProduction(t, "db")
	s.run("pause token/db --reason migration")
	s.run("pause --all -A --reason incident")
	prod.Terminate()
	expectText(t, s.run("release --all -A --yes"+s.named()).Stderr, "2 pauses will end", "token/db in "+s.name+", by "+s.name, "migration", "the whole operator", "incident")
	expectEqual(t, "Leases", s.leases(), 0)
}
