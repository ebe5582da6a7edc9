package cli

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/internal/courier/api/v1alpha1"
	"envshard.dev/envshard/internal/sandbox"
	"envshard.dev/envshard/test/internal/harness"
)

// expectNoMove runs a canary until the leader must have seen it, and checks that no Token was written.
func (s *site) expectNoMove(start func() *harness.Process) *harness.Process {
	s.t.Helper()
	since := time.Now()
	next := start()
	// A step takes two renewals, and there are four in a lease duration.
	harness.Consistently(s.t, "the canary to get nothing", leaseDuration, func() error {
		return harness.Expect(!strings.Contains(next.Logs(), "reconciling token-"), "it has reconciled a Token")
	})
	cluster.ExpectWrites(s.t, sandbox.Filter{User: s.name + "-operator", Resource: "tokens", Since: since}, 0)
	return next
}

func TestAPercentageStaysWithTheBuildThatEarnedIt(t *testing.T) {
	s, next := newCanary(t, 10)
	s.run("canary next --percent 100")
	next.Terminate()
	s.awaitHeld("prod", 10)
	next = s.startWorker("next", "--build=v2")
	s.awaitHeld("next", 10)
	next.Terminate()
	s.awaitHeld("prod", 10)

	// This binary differs by one byte at its end, and has the same version.
	other := filepath.Join(t.TempDir(), "worker")
	harness.Output(t, exec.Command("sh", "-c", `cp "$0" "$1" && echo >>"$1"`, cluster.Build(t, worker), other))
	s.expectNoMove(func() *harness.Process { return s.startProgram(other, "next", "--build=v2") })
	expectText(t, s.run("canary next").Stdout, `Rollout: "next" went back from 100% to 0: another build has started under its name`)
}

func TestACanaryBringsItsPlanInItsFlags(t *testing.T) {
	plan := []string{"--canary-steps=100", "--canary-interval=1s"}
	s := newSite(t)
	s.createMany("token", 10)
	s.startWorker("prod")
	s.awaitHeld("prod", 10)
	startBad := func() *harness.Process { return s.startWorker("next", append(plan, "--build=v2", "--defect=fail")...) }
	bad := startBad()
	s.awaitRollout("RolledBack")
	s.awaitHeld("prod", 10)

	bad.Terminate()
	bad = s.expectNoMove(startBad)

	// A rolling update brings the mended build.
	s.startWorker("next", append(plan, "--build=v3")...)
	bad.Terminate()
	expectEqual(t, "the percentage", s.awaitRollout("Completed").Percent, 100)
	expectEqual(t, "Tokens with the canary", len(s.heldBy("next")), 10)
	s.expectNoWrite()
}

func TestApplyingALeaseAgainUndoesNoRollback(t *testing.T) {
	const record = `{"format": 1, "environment": "next", "percent": 100}`
	s, next := newCanary(t, 3, "--defect=crash")
	s.applyCanary(record)
	next.ExitCode()
	s.awaitRollout("RolledBack")
	s.awaitHeld("prod", 3)
	s.expectNoMove(func() *harness.Process {
		defer s.applyCanary(record)
		return s.startWorker("next", "--build=v2")
	})
	expectText(t, s.awaitRollout("RolledBack").RolledBack, "was rolled back before")
}

func TestACanaryIsLimitedToANamespaceAndLabels(t *testing.T) {
	s, other := newSite(t), cluster.Namespace(t)
	s.create("a-1", "a-2", "b-1")
	elsewhere := s.token("a-3")
	elsewhere.Namespace = other
	cluster.Create(t, elsewhere)
	s.startWorker("prod", "--other-namespace", other)
	next := s.startWorker("next", "--other-namespace", other, "--build=v2")
	s.awaitHeld("prod", 3)
	harness.Eventually(t, "prod to have the other namespace's Token", func() error {
		var token v1alpha1.Token
		harness.Must(t, cluster.Client.Get(t.Context(), client.ObjectKeyFromObject(elsewhere), &token))
		return harness.Expect(token.Labels[s.key("holder")] == "prod", "it has the labels %v", token.Labels)
	})

	preview := s.run("canary next --percent 100 -l initial=a --dry-run")
	expectEqual(t, "the preview", strings.Join(strings.Fields(preview.Stdout), " "),
		"NAMESPACE NAME FROM TO AT "+s.name+" token/a-1 prod next 100% "+s.name+" token/a-2 prod next 100%")
	expectText(t, preview.Stderr, "2 of 2 objects would move")
	everywhere := succeed(t, s.bare("--operator "+s.name+" canary next --steps 50,100 --dry-run -o json")).Stdout
	expectEqual(t, "moves in every namespace", len(decode[struct{ Moves []struct{} }](t, everywhere).Moves), 4)
	s.expectNoWrite()

	since := time.Now()
	s.run("canary next --percent 100 -l initial=a")
	expectEqual(t, "Tokens with the canary", strings.Join(s.heldBy("next"), " "), "a-1 a-2")
	s.expectMoves(since, 2)
	s.create("a-4")
	next.AwaitLog("reconciling a-4")

	// To leave the limit out must not widen it.
	fail(t, s.bare("--operator "+s.name+" canary next --percent 100"), `100% of the objects of -n `+s.name+` -l "initial=a"`)
	expectText(t, s.run("canary --abort -l initial=a --dry-run").Stdout, "token/a-4 next prod 0%")
	succeed(t, s.bare("--operator "+s.name+" canary --abort"))
	expectEqual(t, "Tokens back with prod", len(s.heldBy("prod")), 4)
}
