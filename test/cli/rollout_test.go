package cli

import (
	"fmt"
	"strings"
	"testing"

	"envshard.dev/envshard/test/internal/harness"
)

func TestABadCanaryIsRolledBackAtTheFirstStep(t *testing.T) {
	t.Parallel()
	for defect, c := range map[string]struct {
		tokens     int
		steps, why string
	}{
		// There is one chance in a billion that half of 30 is none.
		"fail":  {30, "50,100", "keep failing, against 0 of"},
		"crash": {30, "50,100", "1 instance of it crashed, against 0"},
		"hang":  {1, "100", "no reconcile has ended"},
		"loop":  {1, "100", "writes a minute for each object, against 0.0"},
	} {
		t.Run(defect, func(t *testing.T) {
			s, _ := newCanary(t, c.tokens, "--defect", defect)
			result := harness.Run(t, s.command("canary next --interval 1s -o json --steps "+c.steps))
			expectEqual(t, "the exit code", result.Code, 1)
			expectText(t, result.Stderr, `error: "next" went back from `+strings.Split(c.steps, ",")[0]+"% to 0", c.why)
			expectText(t, decode[comparison](t, result.Stdout).RolledBack, c.why)
			expectEqual(t, "Tokens back with prod", len(s.heldBy("prod")), c.tokens)
			expectEqual(t, "the percentage", s.compare().Percent, 0)
			cluster.ExpectWrites(t, s.byCLI(""), 2)
		})
	}
}

// Some objects fail wherever they are, and a canary retries them far more often than prod still does.
func TestAHealthyCanaryOfManyObjectsGoesUp(t *testing.T) {
	run := func(t *testing.T) {
		healthy, steps := scale(20, 190), map[bool]string{false: "50,100", true: "1,10,50,100"}[*fullSize]
		s, _ := newCanary(t, 0)
		s.createMany("flaky", healthy)
		s.createMany("broken", 10)
		harness.Eventually(t, "prod to show its failing objects", func() error {
			c := s.compare()
			return harness.Expect(c.Default.FailingObjects == 10 && c.Default.Objects == healthy+10, "got %+v", c)
		})
		result := s.run("canary next --interval 1s --steps " + steps)
		expectText(t, result.Stdout, fmt.Sprintf("next is at 100%%, with %d of %[1]d objects", healthy+10), "Failing objects 10 0", "It is no worse than prod.")
		expectText(t, result.Stderr, "To finish, upgrade")
		cluster.ExpectWrites(t, s.byCLI(""), strings.Count(steps, ",")+1)
		if !*fullSize {
			// A rollout that resumes finds nothing in prod to compare with, but the canary's Lease has it.
			expectText(t, s.run("canary next --interval 1s --steps "+steps).Stdout, "Failing objects 10 0", "It is no worse than prod.")
		}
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

func TestARolloutThatIsCutShortLeavesThePercentage(t *testing.T) {
	s, _ := newCanary(t, 30)
	rollout := harness.Spawn(t, "the rollout", s.command("canary next --steps 50,100"))
	rollout.AwaitLog("Watching it for 5m")
	held := len(s.heldBy("next"))
	rollout.Kill()
	if c := s.compare(); c.Percent != 50 || c.Canary.Objects != held {
		t.Fatalf("it had %d Tokens, and after the kill: %+v", held, c)
	}

	// The next one goes on from there, and gives way to a person.
	rollout = harness.Spawn(t, "the second rollout", s.command("canary next --steps 10,50,100"))
	rollout.AwaitLog("next is at 50%")
	s.run("canary next --abort")
	expectEqual(t, "the exit code", rollout.ExitCode(), 1)
	expectText(t, rollout.Logs(), "somebody else has set the canary to 0%")
	expectEqual(t, "Tokens with the canary", len(s.heldBy("next")), 0)
}

func TestADeletionThatACanaryCannotFinishEndsWithTheAbort(t *testing.T) {
	s, _ := newCanary(t, 1, "--defect=fail")
	s.run("canary next --percent 100")
	s.delete("token-0")
	expectEqual(t, "its environment", s.explain("token-0").Route.Source, "canary")
	s.run("canary next --abort")
	s.awaitGone("token-0")
}
