package cli

import (
	"io"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"unicode"

	"github.com/creack/pty"
	"sigs.k8s.io/yaml"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/test/internal/harness"
)

// onTerminal returns what a command writes to a terminal.
func onTerminal(t *testing.T, cmd *exec.Cmd, variables ...string) string {
	t.Helper()
	screen, terminal, err := pty.Open()
	harness.Must(t, err)
	defer screen.Close()
	cmd.Env = append(append(cmd.Env, "TERM=xterm", "NO_COLOR="), variables...)
	cmd.Stdout, cmd.Stderr = terminal, terminal
	process := harness.Spawn(t, "envshard", cmd)
	harness.Must(t, terminal.Close())
	shown, _ := io.ReadAll(screen) // On Linux it ends with an error.
	process.ExitCode()
	return string(shown)
}

func TestColourIsOnlyForATerminal(t *testing.T) {
	s, _ := newProduction(t, "ci")
	const green = "\x1b[32mNo problems.\x1b[0m"
	expectText(t, onTerminal(t, s.command("status")), green)
	expectText(t, s.run("status").Stdout, "No problems.")
	for _, variable := range []string{"NO_COLOR=1", "TERM=dumb"} {
		if shown := onTerminal(t, s.command("status --timeout 0"), variable); strings.Contains(shown, "\x1b[0m") {
			t.Errorf("with %s it showed %q", variable, shown)
		}
	}
}

func TestControlCharactersCannotReachTheTerminal(t *testing.T) {
	s, prod := newProduction(t, "ci")
	prod.Terminate()
	const text = "<\x1b]0;title\a\x1b[2J\u009b1m\x7f\u202e\U000e0001\r\nforged line>"
	for _, key := range []string{"environment", "loan", "claim"} {
		s.annotate("ci", s.key(key), text)
	}
	s.create("lent")
	s.forgeInstance(forged{environment: "laptop", id: "keeper", role: format.Keeping, host: text, version: text})
	s.annotate("lent", s.key("loan"), "laptop/keeper")

	ours := regexp.MustCompile("\x1b\\[(0|1|3[123])m|\r\x1b\\[K|\r\n")
	expectEscaped := func(line string) {
		shown := onTerminal(t, s.command(line+s.named()))
		expectText(t, shown, "]0;title")
		if strings.Contains(shown, "\nforged line") || strings.ContainsFunc(ours.ReplaceAllString(shown, ""), func(r rune) bool { return !unicode.IsPrint(r) }) {
			t.Errorf("%s showed %q", line, shown)
		}
	}
	expectEscaped("release --all") // It names whichever instance renews first, so there must be just one.
	s.forgeInstance(forged{environment: "laptop", id: "odd", role: format.Role(text)})
	for _, line := range []string{
		"status -o wide", "status -o json", "status -o yaml", "explain token/ci", "explain token/ci -o json", "explain token/ci -o yaml",
		"borrow token/lent -e other",
	} {
		expectEscaped(line)
	}
	expectEqual(t, "the annotation, read back from JSON", s.explain("ci").Claim, text)
	var read struct{ Claim string }
	harness.Must(t, yaml.Unmarshal([]byte(s.run("explain token/ci -o yaml").Stdout), &read))
	expectEqual(t, "the annotation, read back from YAML", read.Claim, text)
}
