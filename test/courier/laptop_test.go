package courier

import (
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"envshard.dev/envshard/deploy"
	"envshard.dev/envshard/internal/sandbox"
	"envshard.dev/envshard/test/internal/harness"
)

func TestTheLaptopGuideWorksWithOneNamespacesPermissions(t *testing.T) {
	t.Parallel()
	g := &guide{T: t, dir: t.TempDir(), unread: harness.ReadFile(t, harness.Root(t, "docs/laptop.md"))}
	bin := filepath.Join(g.dir, "bin")
	harness.Must(t, os.Mkdir(bin, 0o700))
	for _, program := range []string{cluster.Build(t, harness.Courier), cluster.Build(t, harness.Envshard), harness.Tool(t, "kubectl")} {
		harness.Must(t, os.Symlink(program, filepath.Join(bin, filepath.Base(program))))
	}
	// "go run ./cmd/courier" runs the courier that is built already, and leaves its port to other tests.
	harness.Must(t, os.WriteFile(filepath.Join(bin, "go"), []byte("#!/bin/sh\nexec courier --health-probe-bind-address 0\n"), 0o700))
	g.cluster = harness.Start(t, harness.Options{CRDs: []fs.FS{deploy.CRDs()}, Sandbox: sandbox.Options{AuditReads: true}})
	harness.Must(t, g.cluster.Apply(t.Context(), []byte("{apiVersion: v1, kind: Namespace, metadata: {name: "+leaseNamespace+"}}")))
	shell := func(user, script string) *exec.Cmd {
		config := g.cluster.Config()
		if user == "jane" {
			config = g.cluster.As(t, user)
		}
		cmd := g.cluster.Command(t, config, "sh", "-ec", script)
		cmd.Env = append(cmd.Env, "USER=jane", "ENVSHARD_LEASE_NAMESPACE="+leaseNamespace, "PATH="+bin+string(filepath.ListSeparator)+os.Getenv("PATH"))
		return cmd
	}
	run := func(user, script string) string { return harness.Output(t, shell(user, script)) }
	// spawn is for a block whose last command stays in the foreground.
	spawn := func(user, script string) *harness.Process {
		last := strings.LastIndex(script, "\n") + 1
		return harness.Spawn(t, user, shell(user, script[:last]+"exec env "+script[last:]))
	}
	interrupt := func(process *harness.Process) {
		process.Send(syscall.SIGINT)
		harness.Must(t, is(process.ExitCode(), 0))
	}

	grant := g.next("sh")
	g.next("sh") // The test has started the sandbox itself.
	spawn("admin", g.next("sh")).AwaitLog("Partitions assigned")
	run("admin", "kubectl wait token/ci --for condition=Ready --timeout 2m")
	for document := range strings.SplitSeq(harness.ReadFile(t, harness.Root(t, "deploy/kustomize/courier.yaml")), "\n---\n") {
		if strings.Contains(document, "\nkind: ClusterRole\n") {
			harness.Must(t, g.cluster.Apply(t.Context(), []byte(document)))
		}
	}
	roles := run("admin", "envshard rbac developer -n default")
	run("admin", "kubectl apply -f - <<'END'\n"+roles+"\nEND")
	for _, binding := range regexp.MustCompile(`(?m)^# +(kubectl .*) --group GROUP$`).FindAllStringSubmatch(roles, -1) {
		run("admin", binding[1]+" --user jane")
	}
	run("admin", grant)
	harness.Eventually(t, "the last binding to count", func() error { return is(harness.Run(t, shell("jane", "kubectl auth can-i list secrets")).Code, 0) })
	harness.Must(t, is(harness.Run(t, shell("jane", "kubectl auth can-i list secrets -A")).Code, 1))

	if output := run("jane", "envshard diff token/ci -- go run ./cmd/courier"); !strings.Contains(output, "Reconciled 1 of 1 object") {
		t.Errorf("diff printed %s", output)
	}
	borrow := spawn("jane", g.next("sh"))
	borrow.AwaitLog("jane now works on token/ci")
	run("jane", g.next("sh"))
	g.cluster.ExpectWrites(t, sandbox.Filter{User: "jane", Resource: "secrets", Verb: "create", Succeeded: true}, 1)
	interrupt(borrow)

	rerun := spawn("jane", g.next("sh"))
	rerun.AwaitLog("jane now works on token/ci")
	interrupt(rerun)

	keeper, debugged := spawn("jane", g.next("sh")), g.next("sh")
	keeper.AwaitLog("Run the operator with")
	for _, variable := range regexp.MustCompile(`\w+=\S+`).FindAllString(debugged, -1) {
		keeper.AwaitLog(variable)
	}
	spawn("jane", debugged)
	keeper.AwaitLog("laptop now works on token/ci")

	forbidden, err := g.cluster.Audit(sandbox.Filter{User: "jane", Where: func(r sandbox.Request) bool {
		// The CLI goes on without an answer to two questions: whether the operator's own kinds have
		// a server of their own, and whether any namespace has the Lease of a leader without envshard.
		optional := r.Resource == "apiservices" || (r.Resource == "leases" && r.Namespace == "" && strings.HasPrefix(r.UserAgent, "envshard/"))
		return r.Code == http.StatusForbidden && !optional
	}})
	if err != nil || len(forbidden) > 0 || strings.Contains(g.unread, "```sh") {
		t.Errorf("forbidden: %v (error %v); commands that were not run: %t", forbidden, err, strings.Contains(g.unread, "```sh"))
	}
}
