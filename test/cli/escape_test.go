package cli

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"envshard.dev/envshard/test/internal/harness"
)

// scriptsThatDropVariables run their arguments, with $0 as the user's real kubeconfig.
func scriptsThatDropVariables() map[string]string {
	scripts := map[string]string{
		"env -i":       `exec env -i KUBECONFIG="$0" "$@"`,
		"KUBECONFIG":   `export KUBECONFIG="$0"; "$@"`,
		"--kubeconfig": `env -i "$@" --kubeconfig "$0"`,
		"a home":       `mkdir "$0.home" "$0.home/.kube" && cp "$0" "$0.home/.kube/config" && env -i HOME="$0.home" "$@"`,
		"an orphan":    `(env -i KUBECONFIG="$0" "$@" &) | cat; exit 1`,
	}
	if runtime.GOOS == "linux" {
		// As Python's subprocess does.
		scripts["closed files"] = `bash -c 'for fd in $(ls /proc/$$/fd); do [ $fd -le 2 ] || eval "exec $fd<&-"; done; exec env -i KUBECONFIG="$0" "$@"' "$0" "$@"`
	}
	return scripts
}

// inScript returns a command line that gives a script the user's kubeconfig, and a build with production's flags.
func (s *site) inScript(script string, build ...string) []string {
	return slices.Concat([]string{"sh", "-c", script, cluster.KubeconfigFor(s.t, s.user)}, build, []string{"--environment=prod", "--lease-namespace", s.leaseNamespace})
}

func TestNoScriptMakesAShadowWriteForReal(t *testing.T) {
	s, _ := newProduction(t, "own-client")
	for name, script := range scriptsThatDropVariables() {
		t.Run(name, func(t *testing.T) {
			s := s.in(t)
			early := s.diff(2, "token/own-client", s.inScript(script, s.candidate("--steps", "--write-first")...)...)
			expectText(t, early.Stderr, "tried to create configmaps before")
			expectText(t, s.diff(1, "token/own-client", s.inScript(script, s.candidate("--steps")...)...).Stdout, `+ steps: "3"`)
		})
	}
	s.expectNoInstance()
}

func TestNoScriptMakesABorrowerJoinProduction(t *testing.T) {
	s, _ := newProduction(t, "ci")
	for name, script := range scriptsThatDropVariables() {
		t.Run(name, func(t *testing.T) {
			// The flags are in the script, where borrow does not see them.
			script = `set -- "$@" --environment prod --lease-namespace ` + s.leaseNamespace + "; " + script
			result := harness.Run(t, s.in(t).command("borrow token/ci -e laptop -- sh -c", slices.Concat([]string{script, cluster.KubeconfigFor(t, s.user)}, s.operator())...))
			expectEqual(t, "the exit code", result.Code, 1)
			expectText(t, result.Stderr, `"envshard borrow" lends to "laptop"`)
		})
	}
	s.expectNoInstance()
}

func TestAScriptStartsNoContainer(t *testing.T) {
	s, _ := newProduction(t, "ci")
	// One stand-in for docker notes that it ran. The other is a real executable, which only waits.
	inPath, elsewhere := t.TempDir(), filepath.Join(t.TempDir(), "docker")
	ran := filepath.Join(inPath, "ran")
	harness.Must(t, os.WriteFile(filepath.Join(inPath, "docker"), []byte("#!/bin/sh\n: >'"+ran+"'\n"), 0o700))
	shell, err := exec.LookPath("sh")
	harness.Must(t, err)
	harness.Output(t, exec.Command("cp", shell, elsewhere))

	for line, code := range map[string]int{"diff token/ci": 2, "borrow token/ci -e laptop": 1} {
		for _, script := range []string{"docker run image || true", `env -i "$0" -c 'sleep 60; true' run`} {
			cmd := s.command(line+" -- sh -c", script, elsewhere)
			cmd.Env = append(cmd.Env, "PATH="+inPath+string(filepath.ListSeparator)+os.Getenv("PATH"))
			result := harness.Run(t, cmd)
			if _, err := os.Stat(ran); err == nil || result.Code != code || !strings.Contains(result.Stderr, "docker would start a program out of") {
				t.Fatalf("%s -- %s: docker was not stopped: %+v", line, script, result)
			}
		}
	}
}
