package cli

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/internal/sandbox"
	"envshard.dev/envshard/test/internal/harness"
)

// borrow starts the CLI, and waits until it has lent the objects.
func (s *site) borrow(line string, command ...string) *harness.Process {
	s.t.Helper()
	if len(command) > 0 {
		line += " --"
	}
	process := harness.Spawn(s.t, "borrow", s.command("borrow "+line, command...))
	process.AwaitLog("ends the loan")
	return process
}

// pressCtrlC signals a process and its children, as a terminal does.
func pressCtrlC(t *testing.T, process *harness.Process) {
	t.Helper()
	group, err := syscall.Getpgid(process.Pid())
	harness.Must(t, err)
	harness.Must(t, syscall.Kill(-group, syscall.SIGINT))
}

func TestALoanEndsWell(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*testing.T, *harness.Process){
		"Ctrl-C":  pressCtrlC,
		"SIGTERM": func(_ *testing.T, borrow *harness.Process) { borrow.Send(syscall.SIGTERM) },
		"end of the command": func(t *testing.T, borrow *harness.Process) {
			command, _ := pids(t, borrow)
			harness.Must(t, syscall.Kill(command, syscall.SIGTERM))
		},
	} {
		t.Run(name, func(t *testing.T) {
			s, _ := newProduction(t, "ci", "other")
			s.annotate("ci", s.key("environment"), " Prod ")
			borrow := s.borrow("token/ci -e laptop", s.operator()...)
			s.await("laptop", "ci")
			borrow.AwaitLog("laptop now works on token/ci")
			s.expectHolder("prod", "other")

			end(t, borrow)
			expectEqual(t, "the exit code", borrow.ExitCode(), 0)
			s.expectHolder("prod", "ci")
			s.expectAnnotation("ci", "loan", "")
			s.expectAnnotation("ci", "environment", " Prod ")
			expectText(t, borrow.Logs(), "stopped in order", "is with prod")
			s.await("prod", "ci")
			cluster.ExpectWrites(t, s.byCLI("tokens"), 2)
		})
	}
}

func TestALoanEndsWhenItsTimeIsUp(t *testing.T) {
	s, _ := newProduction(t, "ci")
	// Like "go run", the shell passes no signal on to its child.
	child := filepath.Join(t.TempDir(), "child")
	script := `(trap 'touch "$0"; exit' TERM; while :; do sleep 1; done) & wait`
	result := s.run("borrow token/ci -e laptop --for 3S -- sh -c", script, child)
	expectText(t, result.Stderr, "the time is up", "is with prod")
	s.expectHolder("prod", "ci")
	s.expectAnnotation("ci", "loan", "")
	if _, err := os.Stat(child); err != nil {
		t.Errorf("the command's child got no SIGTERM: %v", err)
	}
}

func TestTheCommandGetsTheEnvironmentAndTheCluster(t *testing.T) {
	s, _ := newProduction(t, "ci")
	// The current context leads nowhere, and the command must not be left in it.
	file := cluster.KubeconfigFor(t, s.user)
	config, err := clientcmd.LoadFromFile(file)
	harness.Must(t, err)
	context := config.CurrentContext
	config.CurrentContext, config.Contexts["nowhere"] = "nowhere", &clientcmdapi.Context{}
	harness.Must(t, clientcmd.WriteToFile(*config, file))

	cmd := s.command("borrow token/ci --kubeconfig "+file+" --context "+context+" -- sh -c",
		`echo "$ENVSHARD_ENVIRONMENT $ENVSHARD_LEASE_NAMESPACE $("$0" config current-context) $(cat)"; exit 7`, harness.Tool(t, "kubectl"))
	cmd.Env, cmd.Stdin = append(cmd.Env, "USER=Jane.Doe"), strings.NewReader("input")
	result := harness.Run(t, cmd)
	expectText(t, result.Stdout, "lent to jane-doe", fmt.Sprintf("jane-doe %s %s input", s.leaseNamespace, context))
	expectEqual(t, "the exit code", result.Code, 7)
	s.expectAnnotation("ci", "loan", "")
}

func TestBorrowingManyTakesNewcomersToo(t *testing.T) {
	s, _ := newProduction(t, "a1", "b1")
	s.start("laptop")

	borrow := s.borrow("-l initial=a -e laptop")
	s.create("a2", "b2")
	s.await("laptop", "a1", "a2")
	s.await("prod", "b1", "b2")
	borrow.Terminate()
	s.expectHolder("prod", "a1", "a2")

	borrow = s.borrow("namespace/" + s.name + " -e laptop")
	s.create("c")
	s.await("laptop", "a1", "a2", "b1", "b2", "c")
	borrow.Terminate()
	s.expectHolder("prod", "a1", "a2", "b1", "b2", "c")
}

func TestBorrowingAllOfAKindLeavesTheirNamespace(t *testing.T) {
	s := newSite(t)
	s.create("a")
	s.start("prod", "--own-namespace")
	s.start("laptop", "--own-namespace")
	s.await("prod", "a")
	borrow := s.borrow("tokens --all -e laptop")
	s.create("b")
	borrow.AwaitLog("token/b in ")
	borrow.Terminate()
	if strings.Contains(borrow.Logs(), "namespace/") {
		t.Error(borrow.Logs())
	}
}

func TestBorrowingWhatIsBorrowedIsRefused(t *testing.T) {
	s, _ := newProduction(t, "ci", "another")
	s.borrow("token/ci -e jane", s.operator()...)
	s.await("jane", "ci")
	s.refuse("borrow tokens another ci -e joe", `borrowed by the environment "jane"`)
	s.refuse("borrow token/another -e prod", "would join production")
	cluster.ExpectWrites(t, s.byCLI("tokens"), 1)
}

func TestALoanOutlastsApplyAndReplaceAndEndsWhenItIsRemoved(t *testing.T) {
	s, _ := newProduction(t, "ci")
	s.start("laptop")
	borrow := s.borrow("token/ci -e laptop")
	s.await("laptop", "ci")
	loan := s.get("ci").Annotations[s.key("loan")]

	manifest := fmt.Sprintf(`{"apiVersion": "courier.envshard.dev/v1alpha1", "kind": "Token", "spec": {"serviceAccount": {"name": "builder"}},
		"metadata": {"name": "ci", "namespace": %q, "annotations": {%q: "prod"}}}`, s.name, s.key("environment"))
	for _, how := range [][]string{{"apply"}, {"apply", "--server-side", "--force-conflicts"}} {
		s.kubectl(manifest, slices.Concat(how, []string{"--validate=false", "-f", "-"})...)
		s.expectAnnotation("ci", "loan", loan)
		s.expectHolder("laptop", "ci")
	}

	s.kubectl(manifest, "replace", "--validate=false", "-f", "-")
	s.await("laptop", "ci")
	s.expectAnnotation("ci", "loan", loan)
	harness.Must(t, borrow.Died())

	s.kubectl("", "annotate", "token/ci", "--namespace", s.name, s.key("loan")+"-")
	expectEqual(t, "the exit code", borrow.ExitCode(), 1)
	expectText(t, borrow.Logs(), "something removed the loan from token/ci")
	s.await("prod", "ci")
	cluster.ExpectWrites(t, s.byCLI("tokens"), 1)
}

func TestABorrowedObjectIsCleanedUpByTheBorrower(t *testing.T) {
	s, _ := newProduction(t, "ci")
	laptop := s.start("laptop")
	borrow := s.borrow("token/ci -e laptop")
	s.await("laptop", "ci")
	s.delete("ci")
	laptop.AwaitLog("cleaned up ci")
	expectEqual(t, "the exit code", borrow.ExitCode(), 0)
	expectText(t, borrow.Logs(), "has been deleted")
}

func TestALoanNamesItsClusterAndLeavesARecord(t *testing.T) {
	s, _ := newProduction(t, "ci")
	config, err := clientcmd.LoadFromFile(cluster.KubeconfigFor(t, s.user))
	harness.Must(t, err)
	first, _, _ := strings.Cut(s.run("borrow token/ci -e laptop -- true").Stderr, "\n")

	var events corev1.EventList
	harness.Must(t, cluster.Client.List(t.Context(), &events, client.InNamespace(s.name),
		client.MatchingFields{"involvedObject.uid": string(s.get("ci").UID), "type": corev1.EventTypeNormal}))
	expectEqual(t, "Normal Events", len(events.Items), 2)
	host, err := os.Hostname()
	harness.Must(t, err)
	for i, reason := range []string{"Lent", "Returned"} {
		expectEqual(t, "the reason", events.Items[i].Reason, reason)
		expectText(t, events.Items[i].Message, `"laptop"`, host)
	}
	expectText(t, first, fmt.Sprintf("context %q", config.CurrentContext), s.user.Host)
}

func TestRerunKeepsTheLoanWhenTheCommandFails(t *testing.T) {
	s, _ := newProduction(t, "ci")
	s.refuse("borrow token/ci -e laptop --rerun", "--rerun needs a command")
	keyboard, keys, err := os.Pipe()
	harness.Must(t, err)
	defer keyboard.Close()
	mended := filepath.Join(t.TempDir(), "mended")
	cmd := s.command("borrow token/ci -e laptop --rerun -- sh -c", slices.Concat([]string{`test -e "$0" || exit 2; "$@"; exit 3`, mended}, s.operator())...)
	cmd.Stdin = keyboard
	borrow := harness.Spawn(t, "borrow", cmd)
	borrow.AwaitLog("exited with 2. The loan holds. Press Enter")
	s.await("", "ci")

	// The next run belongs in the cluster of the loan, whatever is current by then.
	s.kubectl("", "config", "unset", "current-context", "--kubeconfig", kubeconfigOf(cmd))
	harness.Must(t, os.WriteFile(mended, nil, 0o600))
	_, err = keys.WriteString("\r\n")
	harness.Must(t, err)
	s.await("laptop", "ci")
	cluster.ExpectWrites(t, s.byCLI("tokens"), 1)

	// Once nobody can press Enter, the end of the command is the end of the loan.
	harness.Must(t, keys.Close())
	operator, _ := pids(t, borrow)
	harness.Must(t, syscall.Kill(operator, syscall.SIGTERM))
	expectEqual(t, "the exit code", borrow.ExitCode(), 3)
	s.expectHolder("prod", "ci")
}

func kubeconfigOf(cmd *exec.Cmd) (file string) {
	for _, variable := range cmd.Env {
		if value, ok := strings.CutPrefix(variable, "KUBECONFIG="); ok {
			file = value
		}
	}
	return file
}

func TestALoanOfNothingWaits(t *testing.T) {
	s, _ := newProduction(t, "a")
	s.start("laptop")
	borrow := s.borrow("-l initial=b -e laptop")
	borrow.AwaitLog("Nothing is on loan yet")
	s.create("b")
	s.await("laptop", "b")
	borrow.Terminate()
	s.expectHolder("prod", "a", "b")
}

func TestProductionNeverClaimsWhatIsCreatedOnLoan(t *testing.T) {
	t.Parallel()
	for name, selection := range map[string]func(*site) string{
		"namespace": func(s *site) string { return "namespace/" + s.name },
		"selector":  func(*site) string { return "tokens -l initial=n" },
	} {
		t.Run(name, func(t *testing.T) {
			s, _ := newProduction(t, "n")
			borrow := s.borrow(selection(s) + " -e laptop")
			s.await("", "n") // Production has seen the keeper.
			var names []string
			for i := range 10 {
				names = append(names, fmt.Sprint("new-", i))
			}
			s.create(names...)
			// They wait for the borrower's operator, which has yet to start.
			for _, name := range names {
				borrow.AwaitLog("token/" + name + " in " + s.name + " is new")
			}
			cluster.ExpectWrites(t, sandbox.Filter{User: s.name + "-operator", Resource: "tokens/*", Where: func(r sandbox.Request) bool {
				return r.Name != "n"
			}}, 0)

			s.start("laptop")
			s.await("laptop", names...)
			borrow.Terminate()
			s.expectHolder("prod", names...)
		})
	}
}

func TestASelectorTakesNothingThatTheUserMayNotPatch(t *testing.T) {
	s, _ := newProduction(t, "a")
	// This developer may write objects only in another namespace.
	s.grant(succeed(t, s.bare("rbac developer -n "+s.leaseNamespace+s.named())).Stdout, s.name)
	s.user = cluster.As(t, s.name)
	borrow := s.borrow("-l initial=b -e laptop" + s.named())
	s.create("b")
	borrow.AwaitLog("cannot put the loan on a new object")
	s.await("prod", "b")
}
