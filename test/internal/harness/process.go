package harness

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"k8s.io/client-go/rest"

	"envshard.dev/envshard/internal/sandbox/process"
)

// Command returns a command whose KUBECONFIG is for config. It inherits none of
// the variables with which the person who runs the tests sets up an operator, but
// for ENVSHARD_CACHE, which runs a suite in the other mode.
func (c *Cluster) Command(t testing.TB, config *rest.Config, program string, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.Command(program, args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return slices.ContainsFunc([]string{"ENVSHARD_", "OTEL_", "KUBERNETES_", "HELM_"}, func(prefix string) bool {
			return strings.HasPrefix(variable, prefix) && !strings.HasPrefix(variable, "ENVSHARD_CACHE=")
		})
	})
	cmd.Env = append(cmd.Env,
		"KUBECONFIG="+c.KubeconfigFor(t, config),
		"KUBECACHEDIR="+c.Path("kubectl-cache"),
		"GORACE=atexit_sleep_ms=0",
	)
	return cmd
}

// Process is a program that runs until the test ends, at the latest.
type Process struct {
	*process.Process
	t    testing.TB
	name string
}

// Spawn starts a command. If the test fails, the end of its output is logged
// under name. A data race that it reports fails the test.
func Spawn(t testing.TB, name string, cmd *exec.Cmd) *Process {
	t.Helper()
	started, err := process.Start(cmd, filepath.Join(t.TempDir(), "log"))
	Must(t, err)
	t.Cleanup(func() {
		started.Kill()
		if _, report, found := strings.Cut(started.Logs(), "WARNING: DATA RACE"); found {
			t.Errorf("%s has a data race:%.6000s", name, report)
		}
		if tail := started.Tail(60); t.Failed() && tail != "" {
			t.Logf("the log of %s ends:\n%s", name, tail)
		}
	})
	return &Process{Process: started, t: t, name: name}
}

// Send sends a signal, such as SIGSTOP or SIGCONT.
func (p *Process) Send(signal os.Signal) {
	p.t.Helper()
	if err := p.Signal(signal); err != nil {
		p.t.Fatalf("cannot signal %s: %v", p.name, err)
	}
}

// ExitCode waits for the process to end. The code is -1 if a signal ended it.
func (p *Process) ExitCode() int {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	err := p.Wait(ctx)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exit.ExitCode()
	}
	if err != nil {
		p.t.Fatalf("waited for %s to end: %v", p.name, err)
	}
	return 0
}

// Terminate sends SIGTERM, and expects the process to exit with 0.
func (p *Process) Terminate() {
	p.t.Helper()
	p.Send(syscall.SIGTERM)
	if code := p.ExitCode(); code != 0 {
		p.t.Fatalf("%s exited with %d after SIGTERM", p.name, code)
	}
}

// AwaitLog waits until the process has printed text.
func (p *Process) AwaitLog(text string) {
	p.t.Helper()
	Eventually(p.t, fmt.Sprintf("%s to print %q", p.name, text), func() error {
		died := p.Died() // Asked first, so that its last words are read below.
		if strings.Contains(p.Logs(), text) {
			return nil
		}
		Must(p.t, died)
		return errors.New("it has not")
	})
}

// Result is what a finished command left.
type Result struct {
	Stdout, Stderr string
	Code           int
}

// Run runs a command to its end, whatever its exit code.
func Run(t testing.TB, cmd *exec.Cmd) Result {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	code := Spawn(t, filepath.Base(cmd.Path), cmd).ExitCode()
	if strings.Contains(stderr.String(), "WARNING: DATA RACE") {
		t.Errorf("%s has a data race:\n%s", cmd, &stderr)
	}
	return Result{Stdout: stdout.String(), Stderr: stderr.String(), Code: code}
}

// Output runs a command that must succeed, and returns its standard output.
func Output(t testing.TB, cmd *exec.Cmd) string {
	t.Helper()
	result := Run(t, cmd)
	if result.Code != 0 {
		t.Fatalf("%s exited with %d:\n%s%s", cmd, result.Code, result.Stdout, result.Stderr)
	}
	return result.Stdout
}
