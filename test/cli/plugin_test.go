package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"envshard.dev/envshard/test/internal/harness"
)

func TestAsAKubectlPlugin(t *testing.T) {
	s, _ := newProduction(t, "ci")
	bin := t.TempDir()
	for _, name := range []string{"kubectl-envshard", "kubectl_complete-envshard"} {
		harness.Must(t, os.Symlink(cluster.Build(t, harness.Envshard), filepath.Join(bin, name)))
	}
	kubectl := func(line string) string {
		cmd := cluster.Command(t, s.user, harness.Tool(t, "kubectl"), strings.Fields(line)...)
		cmd.Env = append(cmd.Env, "PATH="+bin)
		return succeed(t, cmd).Stdout
	}
	expectText(t, kubectl("envshard borrow --help"), "Usage: kubectl envshard borrow", "kubectl envshard borrow token/ci")
	expectText(t, kubectl("__complete envshard bor"), "borrow")

	s.annotate("ci", s.key("environment"), "prdo")
	expectText(t, kubectl("envshard explain token/ci --request-timeout 1m -n "+s.name+s.named()), "kubectl envshard route token.courier.envshard.dev/ci prod")
}

func TestCompletion(t *testing.T) {
	s, _ := newProduction(t, "ci")
	for _, shell := range []string{"bash", "zsh", "fish"} {
		expectText(t, succeed(t, s.bare("completion "+shell)).Stdout, "__complete")
	}
	for line, want := range map[string]string{"explain to": "token/", "explain token/c": "token/ci", "route token/ci p": "prod", "status -o j": "json\nyaml\nwide"} {
		args := strings.Fields("__complete --request-timeout=1m --operator " + s.name + " -n " + s.name + " " + line)
		offered, _, _ := strings.Cut(succeed(t, cluster.Command(t, s.user, cluster.Build(t, harness.Envshard), args...)).Stdout, "\n:")
		expectEqual(t, line, offered, want)
	}
}
