package cli

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/sandbox"
	"envshard.dev/envshard/test/internal/harness"
)

// expectNoInstance checks that no operator with the CLI's user has made a Lease.
func (s *site) expectNoInstance() {
	s.t.Helper()
	cluster.ExpectWrites(s.t, sandbox.Filter{User: s.name, Resource: "leases", Where: func(r sandbox.Request) bool {
		return !s.byCLI("leases").Matches(r)
	}}, 0)
}

func TestProductionsFlagsAreRefusedBeforeAnythingIsLent(t *testing.T) {
	s, _ := newProduction(t, "ci")
	for _, words := range []string{
		"true --environment prod", "true -environment=PROD", "env ENVSHARD_ENVIRONMENT=prod true", "true --default-environment=laptop",
	} {
		s.refuse("borrow token/ci -e laptop -- "+words, "join production", "Leave it out")
	}
	s.expectNoWrite()
	s.run("borrow token/ci -e laptop --dry-run -- true --environment laptop --default-environment prod")
}

func TestABorrowersOperatorJoinsNoOtherEnvironment(t *testing.T) {
	s, _ := newProduction(t, "ci")
	// A script hides its flags from the CLI.
	for _, script := range []string{`"$@" --environment prod`, `ENVSHARD_ENVIRONMENT=staging "$@"`, `"$@" --default-environment laptop`} {
		result := harness.Run(t, s.command("borrow token/ci -e laptop -- sh -c", slices.Concat([]string{script, "sh"}, s.operator())...))
		expectEqual(t, "the exit code", result.Code, 1)
		expectText(t, result.Stderr, `"envshard borrow" lends to "laptop"`)
	}
	s.expectNoInstance()
}

func TestAKubeconfigInAPodNeedsAnEnvironment(t *testing.T) {
	s := newSite(t)
	file, home := cluster.KubeconfigFor(t, s.user), t.TempDir()
	harness.Must(t, os.Mkdir(filepath.Join(home, ".kube"), 0o700))
	harness.Must(t, os.Symlink(file, filepath.Join(home, ".kube", "config")))
	for name, c := range map[string]struct{ variables, flags []string }{
		"variable": {},
		"home":     {variables: []string{"KUBECONFIG=", "HOME=" + home}},
		"flag":     {variables: []string{"KUBECONFIG="}, flags: []string{"--kubeconfig", file}},
	} {
		t.Run(name, func(t *testing.T) {
			line := slices.Concat(s.operator(), strings.Fields(s.named()), c.flags)
			cmd := cluster.Command(t, s.user, line[0], line[1:]...)
			cmd.Env = slices.Concat(cmd.Env, []string{"KUBERNETES_SERVICE_HOST=kubernetes.invalid", "HOME=" + t.TempDir()}, c.variables)
			result := harness.Run(t, cmd)
			expectEqual(t, "the exit code", result.Code, 1)
			expectText(t, result.Stderr, "with a kubeconfig", "must name its environment")
		})
	}
	s.expectNoInstance()
}

func TestAnEnvironmentInUseOnAnotherHostIsRefused(t *testing.T) {
	s, _ := newProduction(t, "ci", "other")
	s.forgeInstance(forged{environment: "laptop", id: "keeper", role: format.Keeping, host: "janes-mac"})
	s.forgeInstance(forged{environment: "staging", id: "pod", role: format.Joining, host: "staging-0"})
	s.forgeInstance(forged{environment: "spare", id: "keeper", role: format.Keeping, host: "asleep", silent: true})
	s.refuse("borrow token/ci -e laptop --for 1s", `"laptop" is in use on the host "janes-mac"`, "--environment")
	s.refuse("borrow token/ci -e staging -- true", `"staging" is in use on the host "staging-0"`)
	s.expectNoWrite()

	// Without a command, the operator that runs elsewhere is the one that is meant.
	s.run("borrow token/ci -e staging --dry-run")
	// A name is free once its Lease has run out, and one host may use it twice.
	s.borrow("token/ci -e spare")
	s.borrow("token/other -e spare")
}

func TestAnOperatorWithoutEnvshardIsStopped(t *testing.T) {
	s, _ := newProduction(t, "ci")
	plain := cluster.Build(t, "envshard.dev/envshard/test/cli/plain")
	s.refuse("borrow token/ci -e laptop --for 1s -- "+plain, "is not built on envshard", "every object")
	s.expectNoWrite()

	// As under "go run" or make, the operator is not the command itself.
	result := harness.Run(t, s.command("borrow token/ci -e laptop -- sh -c", `"$0"; true`, plain))
	expectEqual(t, "the exit code", result.Code, 1)
	expectText(t, result.Stderr, "is not built on envshard")
	s.expectHolder("prod", "ci")
	s.expectAnnotation("ci", "loan", "")
}
