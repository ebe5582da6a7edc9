// Package install_test runs the programs as a new user gets them. The tests
// that compile everything afresh need -install, which "make test-install" passes.
package install_test

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"envshard.dev/envshard/test/internal/harness"
)

var install = flag.Bool("install", false, "run the tests that build from a clone")

// A machine is a user's surroundings: a directory outside the checkout, which is
// also TMPDIR, and a kubeconfig that must be left alone.
type machine struct {
	t               *testing.T
	dir, kubeconfig string
}

const ownKubeconfig = "not: [a kubeconfig"

func newMachine(t *testing.T) machine {
	t.Helper()
	m := machine{t: t, dir: t.TempDir(), kubeconfig: filepath.Join(t.TempDir(), "config")}
	harness.Must(t, os.WriteFile(m.kubeconfig, []byte(ownKubeconfig), 0o600))
	return m
}

func (m machine) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir = m.dir
	cmd.Env = append(os.Environ(), "TMPDIR="+m.dir, "KUBECONFIG="+m.kubeconfig, "ENVSHARD_LEASE_NAMESPACE=not-for-the-demo")
	return cmd
}

// expectClean waits until no file is left, and no process that was given one.
func (m machine) expectClean() {
	m.t.Helper()
	harness.Eventually(m.t, "everything to be gone", func() error {
		for line := range strings.Lines(harness.Output(m.t, exec.Command("ps", "-A", "-ww", "-o", "args"))) {
			if strings.Contains(line, m.dir) {
				return fmt.Errorf("a process is left: %s", line)
			}
		}
		files, err := os.ReadDir(m.dir)
		if len(files) > 0 {
			return fmt.Errorf("files are left: %v", files)
		}
		return err
	})
	if content, err := os.ReadFile(m.kubeconfig); string(content) != ownKubeconfig {
		m.t.Errorf("the user's kubeconfig changed: %q, %v", content, err)
	}
}

// expectDemo runs the whole demo.
func expectDemo(t *testing.T, envshard string) {
	t.Helper()
	m := newMachine(t)
	out := runSlowly(t, m.command(envshard, "demo"))
	t.Log(out)
	if !strings.HasSuffix(out, "each check held.\n") {
		t.Error("the demo did not reach its end")
	}
	m.expectClean()
}

// runSlowly runs a command that must succeed but may take longer than
// harness.Patience, and returns all that it printed.
func runSlowly(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Minute)
	defer cancel()
	process := harness.Spawn(t, cmd.String(), cmd)
	harness.Must(t, process.Wait(ctx))
	return process.Logs()
}
