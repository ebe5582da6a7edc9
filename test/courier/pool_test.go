package courier

import (
	"fmt"
	"strings"
	"testing"

	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/rest"

	"envshard.dev/envshard/internal/courier/api/v1alpha1"
	"envshard.dev/envshard/test/internal/harness"
)

func newKind() string { return "Widget" + rand.String(5) + "x" }

// install adds a kind to the group example.com, with one object named "source".
func (s *space) install(kind string) (crd *unstructured.Unstructured) {
	s.Helper()
	plural := strings.ToLower(kind) + "es"
	s.must(cluster.Apply(s.Context(), fmt.Appendf(nil, `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %[2]s.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: %[1]s, plural: %[2]s}
  versions:
  - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
---
apiVersion: example.com/v1
kind: %[1]s
metadata: {namespace: %[3]s, name: source, labels: {%[4]s: "true"}}
colour: green
`, kind, plural, s.name, v1alpha1.AllowLabel)))
	crd = &unstructured.Unstructured{}
	crd.SetAPIVersion("apiextensions.k8s.io/v1")
	crd.SetKind("CustomResourceDefinition")
	crd.SetName(plural + ".example.com")
	return crd
}

func TestAKindThatCannotBeWatchedHoldsUpNothingAndHeals(t *testing.T) {
	t.Parallel()
	kind := newKind()
	courier := start(t, newEnvironment(), "--workers=1", "--export-kinds=ConfigMap,NetworkPolicy.networking.k8s.io,"+kind+".example.com")
	s := newSpace(t, courier.environment)

	create(s, &networkingv1.NetworkPolicy{ObjectMeta: s.allowed("source")})
	forbidden := s.export("forbidden", "networking.k8s.io/v1", "NetworkPolicy", "source", "metadata.name")
	missing := s.export("missing", "example.com/v1", kind, "source", "colour")
	s.source("settings", "x")
	s.await(s.export("copy", "v1", "ConfigMap", "settings", "data.value"), "Ready", "Exported")
	s.await(forbidden, "Stalled", "KindForbidden")
	s.await(missing, "Stalled", "KindNotInstalled")

	create(s, &rbacv1.Role{ObjectMeta: s.meta("read"), Rules: []rbacv1.PolicyRule{
		{APIGroups: []string{"networking.k8s.io"}, Resources: []string{"networkpolicies"}, Verbs: []string{"get", "list", "watch"}},
	}})
	create(s, &rbacv1.RoleBinding{
		ObjectMeta: s.meta("read"),
		RoleRef:    rbacv1.RoleRef{Kind: "Role", Name: "read"},
		Subjects:   []rbacv1.Subject{{Kind: "User", Name: courier.environment}},
	})
	s.install(kind)
	s.awaitValue("forbidden", "source")
	s.awaitValue("missing", "green")
}

func TestAPooledKindLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	kind, environment := newKind(), newEnvironment()
	s := newSpace(t, environment)
	crd := s.install(kind)
	courier := start(t, environment, "--export-kinds="+kind+".example.com")
	goroutines := courier.settledGoroutines(t)

	export := s.export("copy", "example.com/v1", kind, "source", "colour")
	for range scale(10, 200) {
		s.await(export, "Ready", "Exported")
		s.must(is(courier.metric(t, "envshard_informer_pool_informers"), 1))
		s.patch(export, `{"spec":{"source":{"kind":"Unlisted"}}}`)
		s.await(export, "Stalled", "KindNotAllowed")
		s.must(is(courier.metric(t, "envshard_informer_pool_informers"), 0))
		s.patch(export, `{"spec":{"source":{"kind":%q}}}`, kind)
	}

	s.await(export, "Ready", "Exported")
	s.eventually("the API server to count the watch", func() error { return is(s.openWatches(kind), 1) })
	s.remove(crd)
	s.await(export, "Stalled", "KindNotInstalled")
	s.remove(export)
	courier.awaitEmpty(t, goroutines)
	s.eventually("the API server to have no watch", func() error { return is(s.openWatches(kind), 0) })

	courier.AwaitLog("Cannot watch a kind")
	errorLines := func() (n int) {
		for line := range strings.Lines(courier.Logs()) {
			// Each courier sees the Secrets of all tests, and controller-runtime complains of those with a formerOwner.
			// A slow server makes a reconcile give up on a first list, which is an error of its own.
			if strings.Contains(line, `"level":"error"`) && !strings.Contains(line, unservedVersion) && !strings.Contains(line, "first list is still running") {
				n++
			}
		}
		return n
	}
	harness.Consistently(t, "one error in the log, for the CRD's removal", quietPeriod, func() error { return is(errorLines(), 1) })
}

// openWatches is the API server's count of namespaced watches on a kind from install.
func (s *space) openWatches(kind string) int {
	s.Helper()
	httpClient, err := rest.HTTPClientFor(cluster.Config())
	s.must(err)
	text, err := httpGet(httpClient, cluster.Config().Host+"/metrics")
	s.must(err)
	return sum(s.T, text, "apiserver_longrunning_requests", `resource="`+strings.ToLower(kind)+`es"`, `scope="namespace"`, `verb="WATCH"`)
}
