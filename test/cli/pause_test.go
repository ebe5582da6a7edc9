package cli

import (
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"envshard.dev/envshard/test/internal/harness"
)

// unsign gives a Token's owner something to do.
func (s *site) unsign(names ...string) {
	for _, name := range names {
		harness.Must(s.t, cluster.Client.Status().Patch(s.t.Context(), s.token(name), signature("nobody")))
	}
}

// expectUnreconciled goes by the operator's one worker: it gets to witness after name.
func (s *site) expectUnreconciled(name, witness string) {
	s.t.Helper()
	s.unsign(name, witness)
	s.await("prod", witness)
	expectEqual(s.t, "the signature on "+name, signedBy(s.get(name)), "nobody")
}

func TestAPausedObjectKeepsItsOwnerAndIsNotReconciled(t *testing.T) {
	s, prod := newProduction(t, "a", "b")
	expectText(t, s.run("pause token/a --reason", " rotating \x1b[2J by hand\n").Stdout, "token/a in "+s.name+" paused")
	s.expectUnreconciled("a", "b")
	expectText(t, s.run("explain token/a").Stdout, "Paused: by "+s.name+" at ", "rotating", "by hand", "prod has it, and does not reconcile it")
	expectText(t, s.run("status").Stdout, "Paused: 1 object", "0 without an owner", "No problems")

	prod.Terminate()
	prod = s.start("prod")
	s.expectUnreconciled("a", "b")
	expectText(t, s.run("resume -l initial").Stdout, s.name+" resumed token/b", s.name+" unchanged")
	s.await("prod", "a")

	s.annotate("a", s.key("paused"), " True ")
	s.delete("a")
	s.expectUnreconciled("a", "b")
	explained := s.explain("a")
	expectEqual(t, "problems", reasons(explained.Problems), "StuckDeletion a")
	s.paste(explained.Problems[0].Fix)
	s.awaitGone("a")
	prod.AwaitLog("cleaned up a")
}

func TestAPauseRunsOut(t *testing.T) {
	s, _ := newProduction(t, "a")
	s.run("pause token/a --for 3s")
	s.unsign("a")
	s.await("prod", "a")
	s.expectAnnotation("a", "paused", "")
	s.refuse("pause token/a --for 0s", "give at least 1s")
}

func TestAWidePauseNamesTheInstancesThatAreTooOld(t *testing.T) {
	s, _ := newProduction(t, "a")
	old := &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: s.leaseNamespace, Name: s.name + ".prod.old", Labels: map[string]string{"envshard.dev/operator": s.name},
			Annotations: map[string]string{"envshard.dev/record": `{"format":1,"role":"joining","version":"v0.1.0","host":"old-pod"}`},
		},
		Spec: coordinationv1.LeaseSpec{HolderIdentity: new("old"), LeaseDurationSeconds: new(int32(60))},
	}
	cluster.Create(t, old)
	go func() {
		for t.Context().Err() == nil {
			old.Spec.RenewTime = new(metav1.NowMicro())
			_ = cluster.Client.Update(t.Context(), old)
			time.Sleep(leaseDuration / 20)
		}
	}()
	s.refuse("pause namespace/"+s.name, "too old to pause a namespace", "v0.1.0", "old-pod")
	cluster.ExpectWrites(t, s.byCLI("leases"), 0)
}
