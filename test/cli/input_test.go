package cli

import (
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"envshard.dev/envshard/test/internal/harness"
)

func TestInputAsPeopleTypeIt(t *testing.T) {
	s, _ := newProduction(t, "ci")
	shout := func(name string) string { return " " + strings.ToUpper(name) + "\r" }
	cmd := s.bare("borrow", "TOKEN/ci\r", "--operator", shout(s.name), "-n", shout(s.name), "--for", " 1H 30m", "--dry-run=Client ", "-o", "JSON")
	cmd.Env = append(cmd.Env, "ENVSHARD_ENVIRONMENT= Laptop\r\n", "ENVSHARD_LEASE_NAMESPACE="+shout(s.leaseNamespace))
	expectText(t, succeed(t, cmd).Stdout, `"to": "laptop"`)

	for _, c := range []struct{ variable, line, want string }{
		{"", "stauts", `Did you mean "status"?`},
		{"", "status --wacth", `"envshard status --help"`},
		{"", "status -o xml", "use one of json, yaml, wide"},
		{"", "status --operator nonesuch", `found no Lease of the operator "nonesuch"`},
		{"", "explain ci", "as in token/ci"},
		{"", "explain tokne/ci", `no type "tokne"`},
		{"", "explain token/nonesuch", `not found in the namespace "` + s.name},
		{"", "explain secret/ci", "no operator with a Lease reconciles that"},
		{"", "route token/ci", "give an object and then an environment"},
		{"", "route token/ci laptop;prod", "Separate environments with commas"},
		{"", "release --all --yes --namespace=", "--namespace is empty"},
		{"", "rbac developer --namespace=", "--namespace is empty"},
		{"", "canary next --percent 100 --selector=", "--selector is empty"},
		{"", "route -l initial=z prod", "no object matches"},
		{"", "borrow token/ci -e Jane.Doe", `--environment: "Jane.Doe" is not a valid name`},
		{"ENVSHARD_ENVIRONMENT=jane_doe", "borrow token/ci", `$ENVSHARD_ENVIRONMENT: "jane_doe" is not a valid name`},
		{"USER=李", "borrow token/ci", "Give one with --environment"},
		{"", "borrow token/ci --for 2", "as in 30s or 2h"},
		{"", "borrow token/ci go run .", "A command goes after --"},
		{"", "borrow token/ci -e laptop -- nonesuch", "cannot run the command"},
	} {
		t.Run(c.line, func(t *testing.T) {
			cmd := s.in(t).command(c.line)
			cmd.Env = append(cmd.Env, strings.Fields(c.variable)...)
			fail(t, cmd, c.want)
		})
	}
	s.expectNoWrite()
}

func TestAnUnreachableClusterFailsSoon(t *testing.T) {
	t.Parallel()
	// The kernel takes the connection, and then nothing answers.
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	harness.Must(t, err)
	defer silent.Close()
	host := "https://" + silent.Addr().String()
	cmd, began := cluster.Command(t, &rest.Config{Host: host}, cluster.Build(t, harness.Envshard), "status"), time.Now()
	fail(t, cmd, "cannot reach the cluster at "+host, "no answer in 5s")
	expectWithin(t, "the failure", time.Since(began), 8*time.Second)
}

func TestWithNoClusterNoneIsGuessed(t *testing.T) {
	s := newSite(t)
	// This takes the place of localhost:8080, on which client-go falls back.
	fallback := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { t.Errorf("it asked for %s", r.URL) }))
	defer fallback.Close()
	run := func(kubeconfig, line string) harness.Result {
		file := filepath.Join(t.TempDir(), "kubeconfig")
		harness.Must(t, os.WriteFile(file, []byte(kubeconfig), 0o600))
		cmd := s.bare(line)
		cmd.Env = append(cmd.Env, "KUBECONFIG="+file, "KUBERNETES_MASTER="+fallback.URL)
		return harness.Run(t, cmd)
	}
	expectText(t, run("", "status").Stderr, "no cluster is configured", "envshard sandbox")
	expectText(t, run("clusters: [{name: a, cluster: {server: '"+fallback.URL+"/a'}}]", "status").Stderr, "no current context")
	expectText(t, run("", "rbac --operator widgets --lease-namespace system --kind widgets.example.com").Stdout, "- example.com resources: - widgets")
}
