package cli

import (
	"flag"
	"fmt"
	"testing"

	"envshard.dev/envshard/test/internal/harness"
)

var growthObjects = flag.Int("objects", 5000, "With -full-size, the larger of the two numbers of objects on which the commands are measured.")

// The time on the clock is only logged, since most of it is the API server's and the operator's.
func TestBenchTenTimesTheObjects(t *testing.T) {
	if !*fullSize {
		t.Skip(`"make bench-cli" runs this`)
	}
	steps := []struct{ name, line string }{
		{"status", "status"}, {"get", "get tokens"}, {"explain", "explain tokens --all"},
		{"route", "route tokens --all next --timeout 1h"}, {"unroute", "route tokens --all --clear --timeout 1h"},
		{"pause", "pause tokens --all"}, {"resume", "resume tokens --all"},
		{"canary", "canary next --percent 100"}, {"abort", "canary next --abort"},
		{"borrow", "borrow tokens --all -e laptop --for 1s"}, {"diff", "diff tokens"}, {"release", "release --all --yes"},
	}
	costs := map[string]harness.Cost{}
	for _, count := range []int{*growthObjects / 10, *growthObjects} {
		// The inner test is a parallel one, and the outer keeps it alone.
		t.Run(fmt.Sprint(count), func(t *testing.T) {
			t.Run("objects", func(t *testing.T) {
				s := newSite(t)
				s.createMany("ready", count)
				prod, next := s.startWorker("prod"), s.startWorker("next", "--build=v2")
				for _, step := range steps {
					t.Run(step.name, func(t *testing.T) {
						s := s.in(t)
						s.awaitClaims(count)
						cmd := s.command(step.line + s.named())
						var allowed []int
						switch step.name {
						case "diff":
							allowed = []int{1} // It finds a difference.
							cmd = s.command(step.line+" --", cluster.Build(t, worker), "--name", s.name, "--defect=unready")
						case "release":
							prod.Terminate()
							next.Terminate()
						}
						c := harness.Measure(t, cmd, allowed...)
						fewer, compared := costs[step.name]
						if costs[step.name] = c; !compared {
							return
						}
						t.Logf("%-8s %d objects took %s, and %d took %s", step.name, count/10, fewer, count, c)
						if c.CPU > 10*fewer.CPU || c.Memory > 10*fewer.Memory {
							t.Error("ten times the objects cost more than ten times as much")
						}
					})
				}
			})
		})
	}
}

// awaitClaims has patience for as long as prod and next go on claiming Tokens.
func (s *site) awaitClaims(count int) {
	s.t.Helper()
	claimed := func() int { return len(s.heldBy("prod")) + len(s.heldBy("next")) }
	for before := claimed(); before < count; before = claimed() {
		harness.Eventually(s.t, "more claims", func() error { return harness.Expect(claimed() > before, "there are still %d", before) })
	}
}
