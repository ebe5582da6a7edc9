package cli

import (
	"encoding/json"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"envshard.dev/envshard/test/internal/harness"
)

// bare returns a command with only the given arguments. They are split at
// spaces, and more are added as they are.
func (s *site) bare(line string, more ...string) *exec.Cmd {
	s.t.Helper()
	// The wait for a first answer is too short for a busy machine.
	args := slices.Concat([]string{"--request-timeout=1m"}, strings.Fields(line), more)
	if len(args) > 1 && (args[1] == "version" || args[1] == "completion") {
		args = args[1:] // These talk to no cluster, and refuse the flag.
	}
	return cluster.Command(s.t, s.user, cluster.Build(s.t, harness.Envshard), args...)
}

// command keeps to the site's operator and objects.
func (s *site) command(line string, more ...string) *exec.Cmd {
	s.t.Helper()
	scope := "--operator " + s.name + " -n " + s.name + " "
	switch words := strings.Fields(line); {
	case words[0] == "version":
		scope = ""
	case words[0] == "drain", strings.HasPrefix(line, "rbac production"), slices.Contains(words, "-A"):
		scope = "--operator " + s.name + " " // These refuse a namespace.
	}
	return s.bare(scope+line, more...)
}

// named is the flag that makes the CLI trust the site's Leases.
func (s *site) named() string { return " --lease-namespace " + s.leaseNamespace }

func (s *site) run(line string, more ...string) harness.Result {
	s.t.Helper()
	return succeed(s.t, s.command(line, more...))
}

func (s *site) refuse(line string, want ...string) {
	s.t.Helper()
	fail(s.t, s.command(line), want...)
}

func (s *site) kubectl(input string, args ...string) string {
	s.t.Helper()
	cmd := cluster.Command(s.t, cluster.Config(), harness.Tool(s.t, "kubectl"), args...)
	cmd.Stdin = strings.NewReader(input)
	return harness.Output(s.t, cmd)
}

func succeed(t *testing.T, cmd *exec.Cmd) harness.Result {
	t.Helper()
	result := harness.Run(t, cmd)
	if result.Code != 0 || strings.Contains(result.Stdout+result.Stderr, "\x1b") {
		t.Fatalf("%s exited with %d, want 0 and no escape sequence:\n%s%s", cmd, result.Code, result.Stdout, result.Stderr)
	}
	return result
}

// fail expects an error: on standard error alone, and with the exit code 1.
func fail(t *testing.T, cmd *exec.Cmd, want ...string) {
	t.Helper()
	result := harness.Run(t, cmd)
	if result.Code != 1 || result.Stdout != "" || !strings.Contains(result.Stderr, "error: ") {
		t.Fatalf("%s did not fail as it should: %+v", cmd, result)
	}
	expectText(t, result.Stderr, want...)
}

// expectText looks for phrases, whatever the width of the spaces in them.
func expectText(t *testing.T, text string, want ...string) {
	t.Helper()
	for _, phrase := range want {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), phrase) {
			t.Fatalf("want %q in:\n%s", phrase, text)
		}
	}
}

func expectEqual[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}

func decode[T any](t *testing.T, document string) (result T) {
	t.Helper()
	harness.Must(t, json.Unmarshal([]byte(document), &result))
	return result
}

// What the tests read of the JSON. The files in testdata have all of it.
type (
	problem struct {
		Reason, Message, Fix string
		Object               struct{ Name string }
	}
	explanation struct {
		Loan, Claim string
		Route       struct{ Value, Source, Environment string }
		Owner       *struct{ Environment, Instance, State string }
		Problems    []problem
	}
	instance struct {
		ID, Role, State, Version, Host string
		PartitionCount, Objects        int
	}
	environment struct {
		Name, State, Leader string
		Objects, Borrowed   int
		Instances           []instance
	}
	operatorStatus struct {
		Name, LeaseNamespace string
		Objects, Ownerless   int
		Environments         []environment
		Problems             []problem
		Unread               []string
	}
	status struct{ Operators []operatorStatus }
)

func (s *site) explain(name string) explanation {
	s.t.Helper()
	return decode[explanation](s.t, s.run("explain -o json token/"+name).Stdout)
}

func (s *site) status() operatorStatus {
	s.t.Helper()
	operators := decode[status](s.t, s.run("status -o json").Stdout).Operators
	expectEqual(s.t, "operators", len(operators), 1)
	return operators[0]
}

// reasons returns the problems as "Reason" or "Reason name", sorted.
func reasons(problems []problem) string {
	var words []string
	for _, p := range problems {
		words = append(words, strings.TrimSpace(p.Reason+" "+p.Object.Name))
	}
	slices.Sort(words)
	return strings.Join(words, ", ")
}

// paste runs a suggested command in a shell, as a user would.
func (s *site) paste(line string) {
	s.t.Helper()
	shell := cluster.Command(s.t, s.user, "sh", "-c", `k=$1; kubectl() { "$k" "$@"; }; envshard() { "$0" --request-timeout=1m "$@"; }; `+line,
		cluster.Build(s.t, harness.Envshard), harness.Tool(s.t, "kubectl"))
	shell.Stdin = strings.NewReader("y\n")
	succeed(s.t, shell)
}
