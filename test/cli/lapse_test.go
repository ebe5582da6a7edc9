package cli

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"envshard.dev/envshard/internal/sandbox"
	"envshard.dev/envshard/test/internal/harness"
)

// pids returns the ids of the operator that borrow runs, and of borrow.
func pids(t *testing.T, borrow *harness.Process) (command, parent int) {
	t.Helper()
	borrow.AwaitLog("has started")
	_, line, _ := strings.Cut(borrow.Logs(), "\nprocess ")
	_, err := fmt.Sscanf(line, "%d of parent %d", &command, &parent)
	harness.Must(t, err)
	return command, parent
}

// expectReturn waits for prod to have ci again, and for its claim to have removed the loan.
func (s *site) expectReturn(since time.Time) {
	s.t.Helper()
	s.await("prod", "ci")
	s.expectAnnotation("ci", "loan", "")
	claim := cluster.ExpectWrites(s.t, sandbox.Filter{Namespace: s.name, Resource: "tokens", Since: since, Succeeded: true, Where: func(r sandbox.Request) bool {
		return bytes.Contains(r.Body, []byte(`"value":"prod/`))
	}}, 1)[0]
	expectText(s.t, string(claim.Body), `"op":"remove","path":"/metadata/annotations/`+s.name+`.envshard.dev~1loan"`)
	// The return must start within the duration. The claim is its last write, and gets a second more.
	expectWithin(s.t, "the return", claim.Completed.Sub(since), leaseDuration+time.Second)
}

func TestKillingBorrowReturnsTheObject(t *testing.T) {
	s, _ := newProduction(t, "ci", "other")
	borrow := s.borrow("token/ci -e laptop")
	s.await("", "ci")
	void := s.get("ci").Annotations[s.key("loan")]
	killed := time.Now()
	borrow.Kill()
	s.expectReturn(killed)

	// As after a restore from a backup, the void loan meets a later run.
	s.annotate("ci", s.key("loan"), void)
	since := time.Now()
	s.borrow("token/other -e laptop", s.operator()...)
	s.await("laptop", "other")
	expectText(t, s.run("explain token/ci").Stdout, void+" (void)", "prod works on it.")
	cluster.ExpectWrites(t, sandbox.Filter{Namespace: s.name, Name: "ci", Since: since}, 0)

	s.borrow("token/ci -e laptop")
	s.await("laptop", "ci")
}

func TestKillingBorrowReturnsTheObjectFromACommandThatLivesOn(t *testing.T) {
	s, _ := newProduction(t, "ci")
	// The harness ends a process's children with it, so a shell stands above borrow.
	cmd := s.command("borrow token/ci -e laptop --", s.operator()...)
	shell := harness.Spawn(t, "borrow", cluster.Command(t, s.user, "sh", slices.Concat([]string{"-c", `"$@"; exec sleep 600`, "sh"}, cmd.Args)...))
	s.await("laptop", "ci")
	command, borrow := pids(t, shell)

	killed := time.Now()
	harness.Must(t, syscall.Kill(borrow, syscall.SIGKILL))
	s.expectReturn(killed)
	harness.Must(t, syscall.Kill(command, syscall.SIGTERM))
	shell.AwaitLog("stopped in order")
}

func TestAClosedLidReturnsTheObject(t *testing.T) {
	s, _ := newProduction(t, "ci")
	borrow := s.borrow("token/ci -e laptop", s.operator()...)
	s.await("laptop", "ci")
	command, _ := pids(t, borrow)

	closed := time.Now()
	borrow.Send(syscall.SIGSTOP)
	harness.Must(t, syscall.Kill(command, syscall.SIGSTOP))
	s.expectReturn(closed)
	s.await("prod", "ci")

	opened := time.Now()
	harness.Must(t, syscall.Kill(command, syscall.SIGCONT))
	borrow.Send(syscall.SIGCONT)
	expectEqual(t, "the exit code", borrow.ExitCode(), 1)
	expectText(t, borrow.Logs(), "the loan has lapsed")
	cluster.ExpectWrites(t, sandbox.Filter{User: s.name, Resource: "tokens/*", Since: opened, Succeeded: true}, 0)
}

func TestABreakpointKeepsTheLoan(t *testing.T) {
	s, _ := newProduction(t, "ci")
	borrow := s.borrow("token/ci -e laptop")
	laptop := s.start("laptop")
	s.await("laptop", "ci")
	s.annotate("ci", breakpoint, "true")
	laptop.AwaitLog("at the breakpoint")

	stopped := time.Now()
	borrow.AwaitLog("has stopped renewing")
	cluster.ExpectQuiet(t, sandbox.Filter{Namespace: s.name, Resource: "tokens/*"}, scale(leaseDuration/2, 4*time.Minute))
	expectEqual(t, "the route's source", s.explain("ci").Route.Source, "loan")
	t.Logf("it stood at the breakpoint for %s", time.Since(stopped).Round(time.Second))

	laptop.Send(syscall.SIGCONT)
	laptop.AwaitLog("the write after the breakpoint gave")
	expectText(t, laptop.Logs(), "the write after the breakpoint gave <nil>")
	s.expectHolder("laptop", "ci")
	cluster.ExpectWrites(t, sandbox.Filter{Namespace: s.name, Resource: "tokens", User: s.name + "-operator", Since: stopped}, 0)
}

func TestARebuildKeepsTheLoan(t *testing.T) {
	s, _ := newProduction(t, "ci")
	s.borrow("token/ci -e laptop")
	first := s.start("laptop")
	s.await("laptop", "ci")

	since := time.Now()
	first.Terminate()
	cluster.ExpectQuiet(t, sandbox.Filter{Namespace: s.name, Resource: "tokens/*"}, leaseDuration+time.Second)
	s.start("laptop")
	harness.Must(t, cluster.Client.Status().Patch(t.Context(), s.token("ci"), signature("nobody")))
	s.await("laptop", "ci")
	cluster.ExpectWrites(t, sandbox.Filter{Namespace: s.name, Resource: "tokens", Since: since}, 0)
}
