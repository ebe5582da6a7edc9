package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"envshard.dev/envshard/test/internal/harness"
)

// awaitRollout waits for the state of the rollout, which a test may have no command following.
func (s *site) awaitRollout(state string) (c comparison) {
	s.t.Helper()
	harness.Eventually(s.t, "the rollout to be "+state, func() error {
		c = s.compare()
		return harness.Expect(c.Rollout.State == state, "got %+v", c)
	})
	return c
}

func (s *site) awaitRolloutEvent(reason, message string) {
	s.t.Helper()
	harness.Eventually(s.t, "the Event "+reason, func() error {
		var events corev1.EventList
		harness.Must(s.t, cluster.Client.List(s.t.Context(), &events, client.InNamespace(s.leaseNamespace), client.MatchingFields{"reason": reason}))
		return harness.Expect(slices.ContainsFunc(events.Items, func(e corev1.Event) bool {
			return e.InvolvedObject.Name == s.name+".canary.envshard.dev" && strings.Contains(e.Message, message)
		}), "there are %+v", events.Items)
	})
}

func TestABadCanaryIsRolledBackAtTheFirstStep(t *testing.T) {
	t.Parallel()
	for defect, c := range map[string]struct {
		tokens     int
		steps, why string
	}{
		// There is one chance in a billion that half of 30 is none.
		"fail":    {30, "50,100", "keep failing, against 0 of"},
		"crash":   {30, "50,100", "1 instance of it crashed, against 0"},
		"unready": {30, "50,100", "stopped being Ready, against 0 of"},
		"hang":    {1, "100", "no reconcile has ended"},
		"loop":    {1, "100", "writes a minute for each object, against 0.0"},
	} {
		t.Run(defect, func(t *testing.T) {
			if defect != "unready" {
				onlyAtFullSize(t, "other tests roll back a canary that fails, crashes or hangs, and a loop is dear")
			}
			s, _ := newCanary(t, 0, "--defect", defect)
			s.createMany(map[bool]string{false: "token", true: "ready"}[defect == "unready"], c.tokens)
			s.awaitHeld("prod", c.tokens)
			result := harness.Run(t, s.command("canary next --interval 1s -o json --steps "+c.steps))
			expectEqual(t, "the exit code", result.Code, 1)
			expectText(t, result.Stderr, `error: "next" went back from `+strings.Split(c.steps, ",")[0]+"% to 0", c.why)
			expectText(t, decode[comparison](t, result.Stdout).RolledBack, c.why)
			expectEqual(t, "Tokens back with prod", len(s.heldBy("prod")), c.tokens)
			expectEqual(t, "the percentage", s.compare().Percent, 0)
			cluster.ExpectWrites(t, s.byCLI(""), 1)
		})
	}
}

// Some objects fail or are unready wherever they are, and a canary retries them far more often than prod still
// does. Production restarts just before the rollout, so it has no figures to begin with, and again in the first step.
func TestAHealthyCanaryOfManyObjectsGoesUp(t *testing.T) {
	run := func(t *testing.T) {
		healthy, steps := scale(20, 180), map[bool]string{false: "50,100", true: "1,10,50,100"}[*fullSize]
		s := newSite(t)
		for prefix, count := range map[string]int{"flaky": healthy, "broken": 4, "ready": 10, "unready": 6} {
			s.createMany(prefix, count)
		}
		all, prod := healthy+20, s.startWorker("prod")
		s.startWorker("next", "--build=v2")
		s.awaitHeld("prod", all)
		restart := func(flags ...string) {
			prod.Terminate()
			prod = s.startWorker("prod", flags...)
		}
		command := s.command("canary next --interval 1s --steps " + steps) // This may have to build the CLI.
		restart("--warm-up=8s")
		rollout := harness.Spawn(t, "the rollout", command)
		rollout.AwaitLog("Watching it for")
		restart()
		// Somebody makes an object that no build could reconcile.
		s.create("broken-later")
		rollout.AwaitLog("It is no worse than prod.")
		rollout.AwaitLog("To finish, upgrade")
		expectEqual(t, "the exit code", rollout.ExitCode(), 0)
		expectText(t, rollout.Logs(), fmt.Sprintf("next is at 100%%, with %d of %[1]d objects", all+1), "Failing objects 5 0")
		// The same command again finds its rollout, and has nothing to write.
		expectText(t, s.run("canary next --interval 1s --steps "+steps).Stdout, "Failing objects 5 0", "It is no worse than prod.")
		cluster.ExpectWrites(t, s.byCLI(""), 1)
	}
	if !*fullSize {
		run(t)
		return
	}
	// Five at a time keep two cores busy.
	for group := range 4 {
		t.Run(fmt.Sprint(group), func(t *testing.T) {
			for i := range 5 {
				t.Run(fmt.Sprint(i), run)
			}
		})
	}
}

func TestACanaryIsRolledBackAfterItsCommandWasKilled(t *testing.T) {
	s, next := newCanary(t, 5, "--later=hang")
	rollout := harness.Spawn(t, "the rollout", s.command("canary next --steps 100"))
	rollout.AwaitLog("Watching it for 5m")
	rollout.Kill()
	s.create("trigger")
	next.AwaitLog("reconciling trigger")
	s.create("waiting")

	s.awaitHeld("prod", 7)
	s.awaitRolloutEvent("RolledBack", `"next" went back from 100% to 0: an instance of it is stuck`)
	expectText(t, s.run("status").Stdout, "RolledBack: 1", `"next" went back from 100% to 0: an instance of it is stuck`)
	s.run("canary --abort")
	if problems := reasons(s.status().Problems); strings.Contains(problems, "RolledBack") {
		t.Errorf("after the abort, the problems are %s", problems)
	}
}

func TestARolloutOutlivesItsCommandAndItsLeader(t *testing.T) {
	s := newSite(t)
	s.createMany("token", 30)
	leader := s.startWorker("prod")
	s.startWorker("prod")
	s.startWorker("next", "--build=v2")
	s.awaitHeld("prod", 30)
	rollout := harness.Spawn(t, "the rollout", s.command("canary next --steps 50,100 --interval 1s"))
	rollout.AwaitLog("Watching it for")
	rollout.Send(syscall.SIGINT)
	leader.Kill()
	expectEqual(t, "the exit code", rollout.ExitCode(), 130)
	expectText(t, rollout.Logs(), "Stopped following. The rollout goes on in the cluster")

	expectEqual(t, "the percentage", s.awaitRollout("Completed").Percent, 100)
	expectEqual(t, "Tokens with the canary", len(s.heldBy("next")), 30)
	s.awaitRolloutEvent("RolloutCompleted", "is at 100%, and has passed its last step")
}

func TestARolloutGivesWayToAPerson(t *testing.T) {
	s, _ := newCanary(t, 30)
	expectEqual(t, "the result", s.run("canary next --steps 50,100 --wait=false").Stdout, "next is on its way to 100%\n")
	rollout := harness.Spawn(t, "the follower", s.command("canary next --steps 50,100"))
	rollout.AwaitLog("next is at 50%")
	s.refuse("canary next --steps 10,20", "above every step")
	s.run("canary --abort")
	expectEqual(t, "the exit code", rollout.ExitCode(), 1)
	expectText(t, rollout.Logs(), "somebody else has set the canary to 0%")
	expectEqual(t, "Tokens with the canary", len(s.heldBy("next")), 0)
}

// A canary that reconciles nothing would pass every step, or seem to hang.
func TestARolloutWaitsWhileTheOperatorIsPaused(t *testing.T) {
	s, _ := newCanary(t, 30)
	rollout := harness.Spawn(t, "the rollout", s.command("canary next --steps 50,100 --interval 1s"))
	rollout.AwaitLog("Watching it for")
	s.run("pause --all -A")
	rollout.AwaitLog("Waiting for the end of a pause")
	before := s.compare()
	harness.Consistently(t, "the rollout to stay as it is", 2*leaseDuration, func() error {
		now := s.compare()
		return harness.Expect(now.Percent == before.Percent && now.Rollout == before.Rollout, "it was %+v, and is %+v", before, now)
	})
	expectText(t, s.run("status").Stdout, "goes no further, while its objects are paused")

	s.run("resume --all -A")
	rollout.AwaitLog("It is no worse than prod.")
	expectEqual(t, "the exit code", rollout.ExitCode(), 0)
	expectEqual(t, "Tokens with the canary", len(s.heldBy("next")), 30)
}

func TestACanaryThatWasGivenOnePercentageIsWatched(t *testing.T) {
	s, _ := newCanary(t, 30, "--defect=fail")
	s.run("canary next --percent 50")
	expectText(t, s.awaitRollout("RolledBack").RolledBack, "keep failing")
	s.awaitHeld("prod", 30)
}

func TestADeletionThatACanaryCannotFinishEndsWithTheAbort(t *testing.T) {
	s, _ := newCanary(t, 1, "--defect=fail")
	s.run("canary next --percent 100")
	s.delete("token-0")
	expectEqual(t, "its environment", s.explain("token-0").Route.Source, "canary")
	s.run("canary next --abort")
	s.awaitGone("token-0")
}

// Admission refuses every update of some objects, so one keeps prod's claim and the other never gets any.
func TestObjectsThatCannotBeClaimedDoNotCountAgainstACanary(t *testing.T) {
	s, _ := newCanary(t, 3)
	s.admit(func(_ context.Context, request admission.Request) admission.Response {
		return admission.ValidationResponse(request.Name != "token-0" && request.Name != "unclaimable", "it is too old")
	})
	s.create("unclaimable")
	rollout := harness.Spawn(t, "the rollout", s.command("canary next --steps 100 --interval 1s --timeout 30s"))
	expectEqual(t, "the exit code", rollout.ExitCode(), 0)
	expectEqual(t, "Tokens with the canary", strings.Join(s.heldBy("next"), " "), "token-1 token-2")
}

func TestARollbackShowsInTheLeadersMetrics(t *testing.T) {
	s, address := newSite(t), harness.FreeAddress(t)
	s.start("prod", "--metrics-bind-address", address)
	s.applyCanary(`{"format": 1, "environment": "next", "percent": 10, "build": "/v2", "state": "Trying", "plan": {"steps": [10], "timeout": "1s"}}`)
	awaitSeries(t, address, "envshard_rollout_percent{", `canary="next"`, `state="RolledBack"`)
}

func TestAnObjectThatFailedBeforeAPauseDoesNotCountAgainstACanary(t *testing.T) {
	s := newSite(t)
	s.create("broken", "ready")
	s.startWorker("prod")
	s.startWorker("next", "--build=v2")
	s.awaitProblems("ReconcileFailing broken")
	s.run("pause --all -A")
	rollout := harness.Spawn(t, "the rollout", s.command("canary next --steps 100"))
	harness.Eventually(t, "prod to count it during the pause", func() error {
		leases := s.kubectl("", "get", "-n", s.leaseNamespace, "leases", "-o", "jsonpath={.items[*].metadata.annotations}")
		return harness.Expect(strings.Contains(leases, "nextFailing"), "the Leases have %s", leases)
	})
	s.run("resume --all -A")
	rollout.AwaitLog("Watching it for")
	expectText(t, s.kubectl("", "get", "-n", s.leaseNamespace, "lease/"+s.name+".canary.envshard.dev", "-o", "jsonpath={.metadata.annotations}"), `excused\":1`)
}
