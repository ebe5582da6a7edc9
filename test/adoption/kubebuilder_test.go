package adoption

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"envshard.dev/envshard/internal/sandbox"
	"envshard.dev/envshard/test/internal/harness"
)

// guestbooks runs a scaffold's programs, with only the roles that kubebuilder generated.
type guestbooks struct {
	scaffold
	namespace    string
	certificates string
	authority    []byte
	books        []*unstructured.Unstructured
	processes    map[string]*harness.Process
}

func TestAdoptedKubebuilderOperator(t *testing.T) {
	g := install(newScaffold(t))

	t.Log("The version without envshard works alone.")
	g.start("old", g.before, "--leader-elect")
	for i := range 20 {
		g.books = append(g.books, g.book(fmt.Sprint("book-", i), "first"))
		harness.Eventually(t, "the webhook to admit a guestbook", func() error { return cluster.Client.Create(t.Context(), g.books[i]) })
	}
	g.awaitPages(g.books, "first", "old")

	t.Log("A rolling update: the new replicas are ready, and wait for the old one to go.")
	g.start("prod-1", g.after, "--leader-elect", "--environment=prod")
	g.start("prod-2", g.after, "--leader-elect", "--environment=prod")
	g.edit(g.books, "second")
	g.awaitPages(g.books, "second", "old")
	g.processes["old"].Terminate()
	g.awaitPages(g.books, "second", "prod-1", "prod-2")
	harness.Eventually(t, "the webhook to refuse a guestbook", denied(t, g.book("empty", ""), "a guestbook needs a foo"))

	t.Log("A laptop gets one object. The predicate, which drops changes of annotations, does not hide that.")
	g.start("laptop", g.after, "--environment=laptop")
	borrowed, rest := g.books[:1], g.books[1:]
	g.kubectl("annotate", "guestbook", borrowed[0].GetName(), "guestbook.envshard.dev/environment=laptop")
	g.awaitPages(borrowed, "second", "laptop")
	g.kubectl("delete", "configmaps", "--all")
	g.edit(g.books, "third")
	g.awaitPages(borrowed, "third", "laptop")
	g.awaitPages(rest, "third", "prod-1", "prod-2")
	cluster.ExpectQuiet(t, sandbox.Filter{Namespace: g.namespace}, 3*time.Second)

	t.Log("Each deletion is cleaned up once, by the hand-written finalizer of its owner.")
	g.expectCleanup(borrowed[0], "laptop")
	g.expectCleanup(rest[0], "prod")

	t.Log("The way back: the old version waits for the last new replica, and then has everything.")
	rest = rest[1:]
	g.processes["laptop"].Terminate()
	g.start("old-again", g.before, "--leader-elect")
	g.processes["prod-1"].Terminate()
	g.edit(rest, "fourth")
	g.awaitPages(rest, "fourth", "prod-2")
	g.processes["prod-2"].Terminate()
	g.awaitPages(rest, "fourth", "old-again")
	g.expectCleanup(rest[0], "old-again")

	release := cluster.Command(t, cluster.Config(), cluster.Build(t, harness.Envshard),
		"release", "--all", "--yes", "--operator=guestbook", "--lease-namespace=guestbook-system")
	harness.Output(t, release)
	left := g.kubectl("get", "guestbooks", "-o=jsonpath={.items[*].metadata['labels','annotations','finalizers']}")
	if strings.Contains(left, "envshard.dev") || strings.Count(left, "webapp.example.com/finalizer") != len(rest)-1 {
		t.Errorf("after the release, the guestbooks have %s", left)
	}
	for id, process := range g.processes {
		if strings.Contains(process.Logs(), "forbidden") {
			t.Errorf("%s lacked a permission", id)
		}
	}
}

func install(s scaffold) *guestbooks {
	t := s.t
	g := &guestbooks{scaffold: s, namespace: cluster.Namespace(t), processes: map[string]*harness.Process{}}
	g.certificates, g.authority = servingCertificate(t)
	harness.Must(t, cluster.InstallCRDs(t.Context(), os.DirFS(s.path("config/crd/bases"))))
	g.kubectl("create", "namespace", "guestbook-system")
	g.kubectl("apply", "-n=guestbook-system", "-f", s.path("config/rbac/role.yaml"), "-f", s.path("config/rbac/leader_election_role.yaml"))
	g.kubectl("apply", "-n=guestbook-system", "-f", s.path("config/envshard/leases.yaml"))
	g.kubectl("create", "clusterrolebinding", "guestbook", "--clusterrole=manager-role", "--group=guestbook")
	g.kubectl("create", "rolebinding", "guestbook", "-n=guestbook-system", "--role=leader-election-role", "--group=guestbook")
	return g
}

func (g *guestbooks) kubectl(args ...string) string {
	g.t.Helper()
	return kubectl(g.t, append([]string{"-n=" + g.namespace}, args...)...)
}

// start starts a program and waits until it is ready. In place of a Service, the
// webhook goes to the newest process of production.
func (g *guestbooks) start(id, program string, args ...string) {
	t := g.t
	t.Helper()
	probes, webhooks := harness.FreeAddress(t), harness.FreeAddress(t)
	cmd := cluster.Command(t, cluster.As(t, id, "guestbook"), program, append(args, "--health-probe-bind-address", probes,
		"--webhook-cert-path", g.certificates, "--webhook-port", strconv.Itoa(portOf(t, webhooks)))...)
	cmd.Env = append(cmd.Env, "POD_NAME="+id)
	g.processes[id] = harness.Spawn(t, id, cmd)
	harness.Eventually(t, id+" to be ready", ready(probes))
	if id == "laptop" {
		return
	}
	g.processes[id].AwaitLog("Serving webhook server")

	manifest, err := os.ReadFile(g.path("config/webhook/manifests.yaml"))
	harness.Must(t, err)
	var configuration admissionv1.ValidatingWebhookConfiguration
	harness.Must(t, yaml.Unmarshal(manifest, &configuration))
	target := &configuration.Webhooks[0].ClientConfig
	*target = admissionv1.WebhookClientConfig{URL: new("https://" + webhooks + *target.Service.Path), CABundle: g.authority}
	manifest, err = yaml.Marshal(configuration)
	harness.Must(t, errors.Join(err, cluster.Apply(t.Context(), manifest)))
	// The API server reads its webhooks from a cache.
	harness.Eventually(t, "the webhook to reach "+id, func() error {
		err := denied(t, g.book("for-"+id, ""), "a guestbook needs a foo")()
		return errors.Join(err, harness.Expect(strings.Contains(g.processes[id].Logs(), "for-"+id), "it has not"))
	})
}

func (g *guestbooks) book(name, foo string) *unstructured.Unstructured {
	spec := map[string]any{}
	if foo != "" {
		spec["foo"] = foo
	}
	return &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "webapp.example.com/v1", "kind": "Guestbook",
		"metadata": map[string]any{"namespace": g.namespace, "name": name}, "spec": spec,
	}}
}

func (g *guestbooks) edit(books []*unstructured.Unstructured, foo string) {
	g.t.Helper()
	for _, book := range books {
		harness.Must(g.t, cluster.Client.Patch(g.t.Context(), g.book(book.GetName(), foo), client.Merge))
	}
}

// awaitPages waits until the ConfigMap of each guestbook has a foo, and until
// they were written by these processes, each of them and no other.
func (g *guestbooks) awaitPages(books []*unstructured.Unstructured, foo string, by ...string) {
	g.t.Helper()
	harness.Eventually(g.t, fmt.Sprintf("pages with %q from %v", foo, by), func() error {
		writers := map[string]bool{}
		for _, book := range books {
			page := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: g.namespace, Name: book.GetName()}}
			if err := exists(g.t, page)(); err != nil || page.Data["foo"] != foo {
				return fmt.Errorf("%s has %v (%w)", page.Name, page.Data, err)
			}
			writers[page.Data["by"]] = true
		}
		got := slices.Sorted(maps.Keys(writers))
		return harness.Expect(slices.Equal(got, by), "they are from %v", got)
	})
}

// expectCleanup deletes a guestbook, which one process must clean up: one whose id has a prefix.
func (g *guestbooks) expectCleanup(book *unstructured.Unstructured, prefix string) {
	g.t.Helper()
	harness.Must(g.t, cluster.Client.Delete(g.t.Context(), book))
	awaitGone(g.t, book)
	var by []string
	for id, process := range g.processes {
		if strings.Contains(process.Logs(), "Cleaned up "+book.GetName()+".") {
			by = append(by, id)
		}
	}
	if len(by) != 1 || !strings.HasPrefix(by[0], prefix) {
		g.t.Errorf("%s was cleaned up by %v, want %s", book.GetName(), by, prefix)
	}
}
