package cli

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/test/internal/harness"
)

func (s *site) leases() int {
	s.t.Helper()
	var leases coordinationv1.LeaseList
	harness.Must(s.t, cluster.Client.List(s.t.Context(), &leases, client.InNamespace(s.leaseNamespace)))
	return len(leases.Items)
}

// keys returns all that a Token carries in its metadata.
func (s *site) keys(name string) string {
	token := s.get(name)
	return fmt.Sprint(token.Annotations, token.Labels, token.Finalizers)
}

func answering(answer string, cmd *exec.Cmd) *exec.Cmd {
	cmd.Stdin = strings.NewReader(answer)
	return cmd
}

func TestReleaseFreesTheObjectsOfAnUninstalledOperator(t *testing.T) {
	s, prod := newProduction(t, "deleted", "kept")
	s.annotate("kept", s.key("environment"), "prod")
	foreign := client.RawPatch(types.JSONPatchType, []byte(`[{"op": "add", "path": "/metadata/finalizers/0", "value": "example.com/other"}]`))
	harness.Must(t, cluster.Client.Patch(t.Context(), s.token("kept"), foreign))

	all := "release --all" + s.named()
	fail(t, s.bare("release --all --yes"), "needs --lease-namespace")
	fail(t, s.bare(all+" --yes"), "is still running", `"prod"`)
	// Its Lease is left held, so the command has to see it run out.
	prod.Kill()
	s.delete("deleted")
	fail(t, answering("\n", s.bare(all)), "to renew or run out", "tokens.courier.envshard.dev: 2 objects", s.key("claim"), s.key("holder"), s.key("finalizer"),
		"2 objects will miss the operator's cleanup", "token/deleted in "+s.name+", which is terminating", "[y/N]", "nothing was released")
	s.expectNoWrite()

	succeed(t, answering(" Y\r\n", s.bare(all)))
	s.awaitGone("deleted")
	expectEqual(t, "what is left", s.keys("kept"), "map["+s.key("environment")+":prod] map[initial:k] [example.com/other]")
	expectEqual(t, "Leases", s.leases(), 0)
}

func TestReleaseOfOneObjectAndAfterTheLeasesAreGone(t *testing.T) {
	s, prod := newProduction(t, "stuck", "rest")
	prod.Terminate()
	s.delete("stuck")
	e := s.explain("stuck")
	expectEqual(t, "problems", reasons(e.Problems), "AbsentEnvironment stuck, StuckDeletion stuck")
	leases := s.leases()
	s.paste(e.Problems[1].Fix)
	s.awaitGone("stuck")
	s.expectHolder("prod", "rest")
	expectEqual(t, "Leases", s.leases(), leases)

	harness.Must(t, cluster.Client.DeleteAllOf(t.Context(), &coordinationv1.Lease{}, client.InNamespace(s.leaseNamespace)))
	s.refuse("release --all -y"+s.named(), "found no Lease", "--kind")
	s.refuse("release --all -y --kind tokens --lease-namespace default", "another Lease namespace")
	s.run("release --all -y --kind Token" + s.named())
	expectEqual(t, "what is left", s.keys("rest"), "map[] map[initial:r] []")
}

func TestReleaseRemovesTheOperatorsOwnFinalizerFromAKindThatNoLeaseNames(t *testing.T) {
	s := newSite(t)
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: s.name, Name: "left"}}
	cluster.Create(t, secret)
	expectFinalizers := func(want int) error {
		harness.Must(t, cluster.Client.Get(t.Context(), client.ObjectKeyFromObject(secret), secret))
		return harness.Expect(len(secret.Finalizers) == want, "it has %v", secret.Finalizers)
	}
	old := s.start("prod", "--own-finalizer", "example.com/ours", "--secrets")
	harness.Eventually(t, "the finalizer", func() error { return expectFinalizers(1) })
	old.Terminate()
	harness.Must(t, cluster.Client.DeleteAllOf(t.Context(), &coordinationv1.Lease{}, client.InNamespace(s.leaseNamespace)))
	s.create("a")
	later := s.start("prod", "--own-finalizer", "example.com/ours")
	s.await("prod", "a")
	later.Terminate()
	s.run("release --all --yes --kind secrets --finalizer example.com/ours" + s.named())
	harness.Must(t, expectFinalizers(0))
}
