package adoption

import (
	"encoding/json"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"envshard.dev/envshard/internal/sandbox"
	"envshard.dev/envshard/test/internal/harness"
)

// It runs the tutorial's program, and its commands from the first that needs a cluster.
func TestTheShortestOperatorRunsAndKeepsToItsNamespace(t *testing.T) {
	t.Parallel()
	tutorial, dir := harness.ReadFile(t, harness.Root(t, "docs/tutorial.md")), t.TempDir()
	source, greeter := filepath.Join(dir, "main.go"), filepath.Join(dir, "greeter")
	harness.Must(t, os.WriteFile(source, []byte(blocks(tutorial, "go")[0]), 0o600))
	build := slices.Concat([]string{"build", "-C", harness.Root(t), "-o", greeter}, harness.BuildFlags(), []string{source})
	if out, err := exec.Command("go", build...).CombinedOutput(); err != nil {
		t.Fatalf("cannot build the tutorial's program: %v\n%s", err, out)
	}
	for _, program := range []string{cluster.Build(t, harness.Envshard), harness.Tool(t, "kubectl")} {
		harness.Must(t, os.Symlink(program, filepath.Join(dir, filepath.Base(program))))
	}

	private := harness.Start(t, harness.Options{Sandbox: sandbox.Options{AuditReads: true}})
	for _, namespace := range []string{"default", "kube-public", "kube-system"} {
		harness.Eventually(t, "a ConfigMap in "+namespace, func() error { // The server makes these namespaces as it starts.
			return private.Client.Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "bystander"}})
		})
	}
	// shell runs the block that starts with some words.
	shell := func(user, prefix, start string) *exec.Cmd {
		scripts := blocks(tutorial, "sh")
		at := slices.IndexFunc(scripts, func(script string) bool { return strings.HasPrefix(script, start) })
		if at < 0 {
			t.Fatalf("the tutorial has no block that starts with %q", start)
		}
		cmd := private.Command(t, private.AsAdmin(t, user), "sh", "-ec", prefix+strings.ReplaceAll(scripts[at], "go run .", "greeter"))
		cmd.Env = append(cmd.Env, "PATH="+dir+string(filepath.ListSeparator)+os.Getenv("PATH"))
		return cmd
	}

	harness.Output(t, shell("reader", "", "kubectl create namespace"))
	production := harness.Spawn(t, "prod", shell("greeter", "exec ", "go run ."))
	production.AwaitLog(`"to":"world"`)
	laptop := harness.Spawn(t, "borrow", shell("greeter", "exec ", "envshard borrow"))
	laptop.AwaitLog(`"to":"world"`)
	harness.Output(t, shell("reader", "", "kubectl patch"))
	laptop.AwaitLog(`"to":"moon"`)
	expectLogged(t, laptop.Logs(), blocks(tutorial, "json")[0])
	laptop.Send(syscall.SIGINT)
	if code := laptop.ExitCode(); code != 0 {
		t.Errorf("borrow exited with %d", code)
	}
	production.AwaitLog(`"to":"moon"`)
	production.Terminate()

	requests, err := private.Audit(sandbox.Filter{User: "greeter"})
	harness.Must(t, err)
	if !slices.ContainsFunc(requests, func(r sandbox.Request) bool { return r.Verb == "patch" && r.Name == "hello" }) {
		t.Error("the audit log lacks the claim")
	}
	for _, r := range requests {
		stores := r.IsWrite() && !strings.HasPrefix(r.Resource, "selfsubject")
		if r.Namespace != "greeter" && (stores || r.Resource == "configmaps") {
			t.Errorf("a request left the namespace: %s", r)
		}
	}
}

// expectLogged looks for a line of a JSON log that has all the keys and values of shown.
func expectLogged(t *testing.T, log, shown string) {
	t.Helper()
	var want map[string]json.RawMessage
	harness.Must(t, json.Unmarshal([]byte(shown), &want))
	for line := range strings.Lines(log) {
		var got map[string]json.RawMessage
		if json.Unmarshal([]byte(line), &got) != nil {
			continue
		}
		maps.DeleteFunc(got, func(key string, _ json.RawMessage) bool { return want[key] == nil })
		if maps.EqualFunc(got, want, slices.Equal) {
			return
		}
	}
	t.Errorf("no line of the log has %s", shown)
}
