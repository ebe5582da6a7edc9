package cli

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/internal/courier/api/v1alpha1"
	"envshard.dev/envshard/internal/sandbox"
	"envshard.dev/envshard/test/internal/harness"
)

// A site is one test's operator, with its objects and Leases.
type site struct {
	t *testing.T
	// name is the operator's, its objects' namespace's, and the CLI's user's.
	name           string
	leaseNamespace string
	// user runs the CLI, and account the operator.
	user, account *rest.Config
}

func newSite(t *testing.T) *site { return siteIn(t, cluster.Namespace(t)) }

func siteIn(t *testing.T, name string) *site {
	t.Parallel()
	s := &site{t: t, name: name, leaseNamespace: name + "-system", user: cluster.AsAdmin(t, name), account: cluster.AsAdmin(t, name+"-operator")}
	cluster.Create(t, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.leaseNamespace}})
	return s
}

// newProduction returns a site whose one instance of prod works on some Tokens.
func newProduction(t *testing.T, tokens ...string) (*site, *harness.Process) {
	s := newSite(t)
	s.create(tokens...)
	prod := s.start("prod")
	s.await("prod", tokens...)
	return s, prod
}

// in returns the site for a subtest.
func (s *site) in(t *testing.T) *site {
	sub := *s
	sub.t = t
	return &sub
}

// key spells out a name on objects, since those are a promise to users.
func (s *site) key(name string) string { return s.name + ".envshard.dev/" + name }

// operator is a command line that leaves the environment and the Lease namespace to variables.
func (s *site) operator() []string {
	program, err := os.Executable()
	harness.Must(s.t, err)
	return []string{program, "operator", s.name, "--lease-duration", leaseDuration.String()}
}

func (s *site) start(environment string, flags ...string) *harness.Process {
	s.t.Helper()
	line := slices.Concat(s.operator(), []string{"--environment", environment, "--lease-namespace", s.leaseNamespace}, flags)
	process := harness.Spawn(s.t, environment, cluster.Command(s.t, s.account, line[0], line[1:]...))
	process.AwaitLog("Partitions assigned")
	return process
}

func (s *site) token(name string) *v1alpha1.Token {
	return &v1alpha1.Token{
		ObjectMeta: metav1.ObjectMeta{Namespace: s.name, Name: name, Labels: map[string]string{"initial": name[:1]}},
		Spec:       v1alpha1.TokenSpec{ServiceAccount: &v1alpha1.ServiceAccountSource{Name: "builder"}},
	}
}

// create makes Tokens, each with its first letter as the label "initial".
func (s *site) create(names ...string) {
	s.t.Helper()
	for _, name := range names {
		cluster.Create(s.t, s.token(name))
	}
}

func (s *site) get(name string) *v1alpha1.Token {
	s.t.Helper()
	token := &v1alpha1.Token{}
	harness.Must(s.t, cluster.Client.Get(s.t.Context(), client.ObjectKey{Namespace: s.name, Name: name}, token))
	return token
}

func (s *site) annotate(name, key, value string) {
	s.t.Helper()
	patch, err := json.Marshal(map[string]metav1.ObjectMeta{"metadata": {Annotations: map[string]string{key: value}}})
	harness.Must(s.t, err)
	harness.Must(s.t, cluster.Client.Patch(s.t.Context(), s.token(name), client.RawPatch(types.MergePatchType, patch)))
}

func (s *site) delete(name string) {
	s.t.Helper()
	harness.Must(s.t, cluster.Client.Delete(s.t.Context(), s.token(name)))
}

func (s *site) awaitGone(name string) {
	s.t.Helper()
	harness.Eventually(s.t, name+" to go", func() error {
		token := s.token(name)
		if err := cluster.Client.Get(s.t.Context(), client.ObjectKeyFromObject(token), token); !apierrors.IsNotFound(err) {
			return fmt.Errorf("got the finalizers %v and the error %w", token.Finalizers, err)
		}
		return nil
	})
}

// holder returns the environment in a Token's claim.
func (s *site) holder(name string) string {
	s.t.Helper()
	environment, _, _ := strings.Cut(s.get(name).Annotations[s.key("claim")], "/")
	return environment
}

// expectHolder does not wait: it is for after a command that must have.
func (s *site) expectHolder(environment string, names ...string) {
	s.t.Helper()
	for _, name := range names {
		if got := s.holder(name); got != environment {
			s.t.Fatalf("%s is with %q, want %q", name, got, environment)
		}
	}
}

func (s *site) expectAnnotation(name, key, want string) {
	s.t.Helper()
	if got, set := s.get(name).Annotations[s.key(key)]; got != want || set != (want != "") {
		s.t.Fatalf("the %s annotation of %s is %q (set: %t), want %q", key, name, got, set, want)
	}
}

// await waits until an environment has claimed and reconciled Tokens, or with
// "" until nobody has them.
func (s *site) await(environment string, names ...string) {
	s.t.Helper()
	for _, name := range names {
		harness.Eventually(s.t, fmt.Sprintf("%q to have %s", environment, name), func() error {
			if holder, signed := s.holder(name), signedBy(s.get(name)); holder != environment || (environment != "" && signed != environment) {
				return fmt.Errorf("it is with %q, and was last reconciled by %q", holder, signed)
			}
			return nil
		})
	}
}

// byCLI selects the CLI's own writes: a command that it runs has its user, but not its agent.
func (s *site) byCLI(resource string) sandbox.Filter {
	return sandbox.Filter{User: s.name, UserAgent: "envshard/", Resource: resource}
}

func (s *site) expectNoWrite() {
	s.t.Helper()
	cluster.ExpectWrites(s.t, s.byCLI(""), 0)
}
