package cli

import (
	"net/http"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sync/errgroup"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"envshard.dev/envshard/internal/sandbox"
	"envshard.dev/envshard/test/internal/browser"
	"envshard.dev/envshard/test/internal/harness"
)

// newTeam returns a site with two replicas, a second environment and an unwell Token, whose user has only an audience's
// roles. other is the command line's start for another team's namespace, which has a Token too.
func newTeam(t *testing.T, rbac string) (s *site, other string) {
	s = newSite(t)
	s.createAiling("ci", "terminal")
	s.startPatient()
	s.startPatient()
	s.startPatient("--environment", "next")
	s.awaitProblems("ReconcileFailed ci")
	theirs := s.token("theirs")
	theirs.Namespace = s.name + "-other"
	cluster.Create(t, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: theirs.Namespace}}, theirs)

	scope := "--operator " + s.name + s.named()
	s.bind(succeed(t, s.bare(scope+" rbac "+strings.ReplaceAll(rbac, "OURS", s.name))).Stdout, s.name+"-team")
	harness.Eventually(t, "the last binding to count", func() error {
		return harness.Expect(s.may(s.name+"-team", authorizationv1.ResourceAttributes{Namespace: s.name, Verb: "list", Resource: "events"}), "it does not")
	})
	s.user = cluster.As(t, s.name+"-team")
	return s, scope + " -n " + theirs.Namespace + " "
}

// runAll runs commands side by side, since each waits for renewals, and checks each result.
func runAll(t *testing.T, commands []*exec.Cmd, check func(harness.Result) bool) {
	t.Helper()
	var running errgroup.Group
	running.SetLimit(4)
	for _, cmd := range commands {
		running.Go(func() error {
			if result := harness.Run(t, cmd); !check(result) {
				t.Errorf("%s gave %+v", cmd.Args[1:], result)
			}
			return nil
		})
	}
	_ = running.Wait() // No function returns an error.
}

func (s *site) commands(lines ...string) (commands []*exec.Cmd) {
	for _, line := range lines {
		verb, rest, _ := strings.Cut(line, " -- ")
		if rest != "" {
			rest = " -- " + rest
		}
		commands = append(commands, s.command(verb+s.named()+rest))
	}
	return commands
}

func works(r harness.Result) bool { return r.Code == 0 && !strings.Contains(r.Stderr, "forbidden") }

func isForbidden(r harness.Result) bool {
	return r.Code != 0 && (strings.Contains(r.Stderr, "forbidden") || strings.Contains(r.Stderr, "may not"))
}

// expectToLookAndNotToDisturb runs what both a viewer and a tenant may, and what neither may.
func (s *site) expectToLookAndNotToDisturb() {
	t := s.t
	runAll(t, s.commands("status", "get tokens -o wide", "explain token/ci"), func(r harness.Result) bool {
		return works(r) && strings.Contains(r.Stdout, "the size is negative")
	})
	runAll(t, s.commands("top", "get configmaps", "rbac viewer"), works)
	watch := harness.Spawn(t, "watch", s.command("watch token/ci --children configmaps"+s.named()))
	watch.AwaitLog("the size is negative")
	watch.Send(syscall.SIGINT)
	expectEqual(t, "the exit code of watch", watch.ExitCode(), 0)
	page, address := browser.Serve(t, s.command("ui"+s.named()))
	awaitDocument(t, address, "the size is negative")
	awaitDocument(t, address+"of/"+s.leaseNamespace+"/"+s.name+"/objects/token/"+s.name+"/ci", "Event Warning ReconcileFailed")
	if _, overview := fetch(t, http.MethodGet, address, nil); strings.Contains(overview, "Some of this is missing") {
		t.Errorf("the page lacks a permission:\n%s", overview)
	}
	page.Terminate()

	id := decode[explanation](t, s.run("explain token/ci -o json"+s.named()).Stdout).Owner.Instance
	runAll(t, s.commands("drain "+id, "borrow token/ci -e laptop", "pause --all -A", "pause namespace/"+s.name, "canary next --percent 10"), isForbidden)
	runAll(t, s.commands("release --all --yes"), func(r harness.Result) bool { return r.Code != 0 })
	// A dry run takes the permission of the real write, and neither role may update a Token.
	diff := "diff token/ci -- " + cluster.Build(t, worker) + " --name " + s.name
	runAll(t, s.commands(diff), works)
	runAll(t, s.commands(diff+" --defect=loop"), func(r harness.Result) bool {
		return r.Code == 2 && strings.Contains(r.Stdout, "REFUSED: update tokens") && strings.Contains(r.Stdout, "forbidden")
	})
	for _, verb := range []string{"create", "update", "patch", "delete"} {
		if s.may(s.name+"-team", authorizationv1.ResourceAttributes{Namespace: s.leaseNamespace, Verb: verb, Group: "coordination.k8s.io", Resource: "leases"}) {
			t.Errorf("the role may %s Leases", verb)
		}
	}
	if s.may(s.name+"-team", authorizationv1.ResourceAttributes{Namespace: s.name, Verb: "get", Resource: "secrets"}) {
		t.Error("the role may read Secrets")
	}
}

// writesOfTeam returns the resources that the team has changed. A question to the API server is a write too, by its verb.
func (s *site) writesOfTeam() (resources []string) {
	for _, write := range cluster.Writes(s.t, sandbox.Filter{User: s.name + "-team", Succeeded: true}) {
		if !strings.HasPrefix(write.Resource, "selfsubject") && !strings.Contains(write.URI, "dryRun=All") {
			resources = append(resources, write.Namespace+"/"+write.Resource)
		}
	}
	return resources
}

func TestAViewerSeesEverythingAndChangesNothing(t *testing.T) {
	s, other := newTeam(t, "viewer")
	s.expectToLookAndNotToDisturb()
	runAll(t, []*exec.Cmd{s.bare("status --operator " + s.name), s.bare(other + "get tokens")}, works)
	runAll(t, s.commands("pause token/ci", "route token/ci prod"), isForbidden)
	expectEqual(t, "writes", strings.Join(s.writesOfTeam(), " "), "")
}

func TestATenantLooksAfterItsOwnNamespaceAndNoOther(t *testing.T) {
	s, other := newTeam(t, "tenant -n OURS")
	s.expectToLookAndNotToDisturb()
	for _, line := range []string{"pause --all", "resume token/ci", "route token/ci prod"} {
		runAll(t, s.commands(line), works)
	}
	runAll(t, append(s.commands("get tokens -A", "pause tokens --all -A", "route namespace/"+s.name+" prod"),
		s.bare(other+"explain token/theirs"), s.bare(other+"pause token/theirs"), s.bare(other+"route token/theirs prod")), isForbidden)
	expectEqual(t, "writes", strings.Join(s.writesOfTeam(), " "), strings.TrimSpace(strings.Repeat(s.name+"/tokens ", 3)))
}

func TestNoFlagIsAcceptedAndThenIgnored(t *testing.T) {
	s := newSite(t)
	for line, want := range map[string]string{
		"version --context other": "--context", "completion bash -n a": "--namespace", "demo --kubeconfig x": "--kubeconfig", "sandbox --operator a": "--operator",
		"drain x -n a": "--namespace", "drain x --undo --timeout 1s": "--timeout", "rbac production -n a": "--namespace", "pause tokens --all -n a -A": "--namespace",
		"route token/a prod --wait=false --timeout 1s": "--timeout", "route token/a --clear --force": "--force",
	} {
		fail(t, cluster.Command(t, s.user, cluster.Build(t, harness.Envshard), strings.Fields(line)...), want+" would have no effect")
	}
}
