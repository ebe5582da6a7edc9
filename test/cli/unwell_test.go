package cli

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"envshard.dev/envshard/internal/sandbox"
	"envshard.dev/envshard/test/internal/harness"
)

const fourUnwell = "CleanupFailing deleted, ReconcileFailed terminal, ReconcileFailing error, ReconcileFailing panic"

func (s *site) createFourUnwell() {
	s.t.Helper()
	for name, how := range map[string]string{"error": "error", "panic": "panic", "terminal": "terminal", "deleted": "cleanup", "fine": ""} {
		s.createAiling(name, how)
	}
	s.awaitHeld("prod", 5)
	s.delete("deleted")
}

// eventWrites leaves out the Lease namespace, where an instance reports its own troubles, such as an API server that is slow.
func (s *site) eventWrites() []sandbox.Request {
	return cluster.Writes(s.t, sandbox.Filter{User: s.name + "-operator", Namespace: s.name, Resource: "events"})
}

func TestUnwellObjectsAreNamedWithTheirErrors(t *testing.T) {
	s := newSite(t)
	metrics := harness.FreeAddress(t)
	prod := s.startPatient("--metrics-bind-address", metrics)
	expectText(t, s.run("status --check").Stdout, "No problems.")
	began := time.Now()
	s.createFourUnwell()
	s.awaitProblems(fourUnwell)
	expectWithin(t, "naming them", time.Since(began), 30*time.Second)

	checked := harness.Run(t, s.command("status --check"))
	expectEqual(t, "the exit code of --check", checked.Code, 1)
	expectText(t, checked.Stdout, "The next try is at", `cannot reach postgres://app:***@db:5432 \x1b[2J`,
		"it panicked: the map is nil", "is not tried again until something changes", "the size is negative", "It is terminating", "the bucket is not empty")
	expectText(t, s.run("explain token/error").Stdout, "Health: Failing", "Controller: token", "failures in a row", ", in 1", "prod has it, but its reconciles keep failing.")
	expectText(t, s.run("explain token/terminal token/deleted token/fine").Stdout,
		"Next try: none, until something changes", "Error: the bucket is not empty", "its deletion does not finish", "prod works on it.")
	awaitSeries(t, metrics, "envshard_objects_unwell", `reason="ReconcileFailing"`, "} 2")
	awaitSeries(t, metrics, "envshard_objects_unwell", `reason="ReconcileFailed"`, "} 1")
	awaitSeries(t, metrics, "envshard_objects_stuck", `reason="CleanupFailing"`, "} 1")
	// The controller still logs where the panic was.
	prod.AwaitLog("cli.patient.Reconcile")

	leases, events := s.kubectl("", "get", "leases", "-n", s.leaseNamespace, "-o", "json"), s.kubectl("", "get", "events", "-n", s.name, "-o", "json")
	if strings.Contains(leases, "postgres") || strings.Contains(events, password) || strings.Contains(events, "fine") {
		t.Errorf("an error is in a Lease, or an Event has the password or is of a healthy object:\n%s%s", leases, events)
	}
	expectEqual(t, "writes of Events", len(s.eventWrites()), 4)

	for _, name := range []string{"error", "panic", "terminal", "deleted"} {
		s.annotate(name, ailment, "")
	}
	s.awaitProblems("")
	s.run("status --check")
}

func TestUnwellObjectsStayNamedThroughAHandover(t *testing.T) {
	s := newSite(t)
	replicas := []*harness.Process{s.startPatient(), s.startPatient(), s.startPatient()}
	s.createFourUnwell()
	s.awaitProblems(fourUnwell)

	watch := harness.Spawn(t, "get", s.command("get tokens --watch --no-headers"))
	watch.AwaitLog("terminal")
	s.startPatient()
	for _, replica := range replicas {
		replica.Terminate()
	}
	harness.Eventually(t, "the last replica's own word", func() error {
		problems := s.status().Problems
		for want := range strings.SplitSeq(fourUnwell, ", ") {
			expectText(t, reasons(problems), want)
		}
		return harness.Expect(reasons(problems) == fourUnwell && !strings.Contains(fmt.Sprint(problems), "just moved"), "the problems are %+v", problems)
	})
	watch.Send(syscall.SIGINT)
	expectEqual(t, "the exit code", watch.ExitCode(), 0)
	for line := range strings.Lines(watch.Logs()) {
		if strings.Contains(line, "Healthy") && !strings.Contains(line, "fine") {
			t.Errorf("for a moment it looked well:\n%s", watch.Logs())
		}
	}
}

func TestAHangingReconcileIsNamedByExplainAndByDrain(t *testing.T) {
	s := newSite(t)
	s.startPatient()
	s.startPatient()
	s.startPatient()
	began := time.Now()
	s.createAiling("hung", "hang")
	s.awaitProblems("ReconcileHanging hung")
	expectWithin(t, "naming it", time.Since(began), 30*time.Second)
	expectText(t, s.run("explain token/hung").Stdout, "Health: Hanging", "Z, for ", "prod has it, but its reconcile does not return.")
	s.refuse("drain --timeout 1s "+s.explain("hung").Owner.Instance, "the reconcile of token/hung in "+s.name+" has run for ")
	s.annotate("hung", ailment, "")
	s.awaitProblems("")
}

func TestADeletionThatWaitsInSilenceIsNamed(t *testing.T) {
	onlyAtFullSize(t, "it takes a minute to count as stuck")
	s := newSite(t)
	metrics := harness.FreeAddress(t)
	s.startPatient("--metrics-bind-address", metrics)
	s.createAiling("silent", "wait")
	s.awaitHeld("prod", 1)
	s.delete("silent")
	expectText(t, s.awaitProblems("StuckDeletion silent")[0].Message, "waits for the finalizer "+ownFinalizer)
	awaitSeries(t, metrics, "envshard_objects_stuck", `reason="FinalizerRemains"`, "} 1")
}

func TestExplainLeadsFromAChildToItsOwner(t *testing.T) {
	s := newSite(t)
	token := s.createAiling("db", "terminal")
	cluster.Create(t, &corev1.Secret{ObjectMeta: childOf(token, "made", "")},
		&corev1.ConfigMap{ObjectMeta: childOf(token, "follower", "terminal")}, &corev1.ConfigMap{ObjectMeta: childOf(token, "well", "")},
		&corev1.ServiceAccount{ObjectMeta: childOf(token, "unsharded", "error")})
	s.startPatient()
	s.awaitProblems("ReconcileFailed db, ReconcileFailed follower, ReconcileFailing unsharded")
	expectText(t, s.run("explain secret/made").Stdout, "Object: token/db", "Owns: secret/made", "the size is negative")
	expectText(t, s.run("explain configmap/follower").Stdout, "Follows: token/db", "Health: Failed", "Controller: configmap")
	expectText(t, s.run("get configmaps -o custom-columns=NAME:.metadata.name,ROOT:.envshard.root.name,HEALTH:envshard.health").Stdout,
		"NAME ROOT HEALTH follower db Failed well db Healthy")
}

func TestManyFailingObjectsAreCountedAndCauseNoStorm(t *testing.T) {
	s := newSite(t)
	count := scale(60, 20_000)
	for i := range count {
		s.createAiling(fmt.Sprint("t", i), "error")
	}
	began := time.Now()
	s.startPatient()
	harness.Eventually(t, "all to be named or counted", func() error {
		named, more, problems := 0, 0, decode[status](t, s.run("status -A -o json").Stdout).Operators[0].Problems
		for _, p := range problems {
			if p.Reason == "ReconcileFailing" {
				named++
			}
			_, _ = fmt.Sscanf(p.Message, "The instances count %d more", &more)
		}
		return harness.Expect(named+more == count && named > 8, "%d are named, and %d counted", named, more)
	})
	if listed := s.run("get tokens").Stdout; strings.Contains(listed, "Healthy") {
		t.Errorf("some look well:\n%s", listed)
	}
	writes, size := len(s.eventWrites()), len(s.kubectl("", "get", "leases", "-n", s.leaseNamespace, "-o", "jsonpath={.items[*].metadata.annotations}"))
	t.Logf("%d objects cost %d writes of Events in %s, and the Leases have %d bytes", count, writes, time.Since(began).Round(time.Second), size)
	if writes > 26+int(time.Since(began).Seconds()) || size > 12_000 {
		t.Error("that is too much")
	}
}
