package cli

import (
	"flag"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"envshard.dev/envshard/test/internal/harness"
)

var growthObjects = flag.Int("objects", 5000, "With -full-size, the larger of the two numbers of objects on which the commands are measured.")

// A cost is that of one run of a command, and of the build that it has started.
type cost struct {
	wall, cpu time.Duration
	// memory is the most that the command itself had resident, in bytes.
	memory uint64
}

func (c cost) String() string {
	return fmt.Sprintf("%6.1f s, %5.1f s of CPU, %4d MiB", c.wall.Seconds(), c.cpu.Seconds(), c.memory>>20)
}

// measure has no time limit of its own. The peak that a process leaves at its end is no use, since Linux starts it at the parent's.
func measure(t *testing.T, cmd *exec.Cmd) (c cost) {
	var stderr strings.Builder
	cmd.Stderr = &stderr
	began, ended := time.Now(), make(chan error)
	harness.Must(t, cmd.Start())
	process, err := procfs.NewProc(cmd.Process.Pid)
	harness.Must(t, err)
	go func() { ended <- cmd.Wait() }()
	for {
		select {
		case err := <-ended:
			if differs := slices.Contains(cmd.Args, "diff") && cmd.ProcessState.ExitCode() == 1; err != nil && !differs {
				t.Fatalf("%s: %v\n%s", cmd, err, &stderr)
			}
			c.wall, c.cpu = time.Since(began), cmd.ProcessState.UserTime()+cmd.ProcessState.SystemTime()
			return c
		case <-time.After(10 * time.Millisecond):
			status, _ := process.NewStatus() // It may just have ended.
			c.memory = max(c.memory, status.VmHWM)
		}
	}
}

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
	costs := map[string]cost{}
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
						switch step.name {
						case "diff":
							cmd = s.command(step.line+" --", cluster.Build(t, worker), "--name", s.name, "--defect=unready")
						case "release":
							prod.Terminate()
							next.Terminate()
						}
						c := measure(t, cmd)
						fewer, compared := costs[step.name]
						if costs[step.name] = c; !compared {
							return
						}
						t.Logf("%-8s %d objects took %s, and %d took %s", step.name, count/10, fewer, count, c)
						if c.cpu > 10*fewer.cpu || c.memory > 10*fewer.memory {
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
