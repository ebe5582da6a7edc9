package sim

import (
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/leaseclient"
	"envshard.dev/envshard/internal/sandbox"
	"envshard.dev/envshard/lease"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestTheSimulatedServerAgreesWithTheRealOne(t *testing.T) {
	cluster, err := sandbox.Start(t.Context(), sandbox.Options{Progress: os.Stderr})
	must(t, err)
	defer cluster.Stop()
	t.Run("on patches", func(t *testing.T) { comparePatches(t, cluster.Config()) })
	t.Run("on Lease writes", func(t *testing.T) { compareLeases(t, cluster.Config()) })
}

// comparePatches sends the library's patches to objects that may have changed
// since they were read.
func comparePatches(t *testing.T, config *rest.Config) {
	ctx, objects := t.Context(), coreclient.NewForConfigOrDie(config).ConfigMaps("default")
	g := &generator{random: rand.New(rand.NewPCG(1, 1))}
	keys := format.DefaultKeys(operator)
	keys.FormerFinalizers = []string{formerFinalizer}
	w := &world{random: g.random, keys: keys}
	w.start("a", "prod", leaseDuration, false)
	w.wait(time.Second)
	view := w.process("a").view
	vary := func(meta *metav1.ObjectMeta, changes int) {
		for range changes {
			switch g.random.IntN(3) {
			case 0:
				put(&meta.Annotations, pick(g, keys.Claim, keys.Claim, keys.Route, keys.Loan, "other"), pick(g, "", "laptop", view.Claim()))
			case 1:
				put(&meta.Labels, pick(g, keys.Holder, keys.Partition), pick(g, "", "prod", "7"))
			default:
				meta.Finalizers = append(meta.Finalizers[:g.random.IntN(len(meta.Finalizers)+1)], pick(g, keys.Finalizer, formerFinalizer, "example.com/other"))
			}
		}
		normalize(meta)
	}

	outcomes := map[bool]int{}
	for i := range 200 {
		read := &metav1.ObjectMeta{Name: "x" + strconv.Itoa(i)}
		vary(read, g.random.IntN(8))
		changed := read.DeepCopy()
		vary(changed, g.random.IntN(3))
		stored, err := objects.Create(ctx, &corev1.ConfigMap{ObjectMeta: *changed}, metav1.CreateOptions{})
		must(t, err)
		read.UID, changed.UID = stored.UID, stored.UID
		if slices.Contains(changed.Finalizers, "example.com/other") && g.random.IntN(3) == 0 {
			must(t, objects.Delete(ctx, read.Name, metav1.DeleteOptions{}))
			changed.DeletionTimestamp = &metav1.Time{}
		}

		o := decision.Object{Meta: read, Partition: 7, Keys: &keys, Finalized: true}
		patch := pick(g, decision.ClaimPatch(o, view), decision.ClaimPatch(o, view), decision.ReleasePatch(o), decision.UnlabelPatch(o), decision.FinalizePatch(o))
		stored, err = objects.Patch(ctx, read.Name, types.JSONPatchType, patch.JSON(), metav1.PatchOptions{})
		simulated := changed.DeepCopy()
		valid := applyPatch(simulated, patch)
		outcomes[valid]++
		switch {
		case !valid && apierrors.IsInvalid(err):
		case !valid || err != nil:
			t.Fatalf("%s\non %+v\nis valid: %t, and the server says: %v", patch.JSON(), changed, valid, err)
		case !maps.Equal(stored.Annotations, simulated.Annotations) || !maps.Equal(stored.Labels, simulated.Labels) || !slices.Equal(stored.Finalizers, simulated.Finalizers):
			t.Fatalf("%s\ngives %+v\nand on the server %+v", patch.JSON(), simulated, stored.ObjectMeta)
		}
	}
	if min(outcomes[true], outcomes[false]) < 20 {
		t.Errorf("too few patches of one outcome: %v", outcomes)
	}
}

// compareLeases writes one Lease on the strength of its latest version or an
// older one, with its uid or without.
func compareLeases(t *testing.T, config *rest.Config) {
	ctx, leases := t.Context(), coordinationclient.NewForConfigOrDie(config).Leases("default")
	client, err := leaseclient.New(config, "default", operator, time.Minute)
	must(t, err)
	defer client.Close()
	g, w := &generator{random: rand.New(rand.NewPCG(1, 1))}, &world{}
	type version struct{ real, simulated lease.Record }
	none := version{lease.Record{Name: "x"}, lease.Record{Name: "x"}}
	versions := []version{none}
	for range 120 {
		latest := versions[len(versions)-1]
		v := pick(g, none, latest, latest, pick(g, versions...))
		remove := v != none && g.random.IntN(3) == 0
		if !remove && g.random.IntN(3) == 0 {
			v.real.UID, v.simulated.UID = "", ""
		}
		got := w.writeLease(lease.Request{Record: v.simulated, Delete: remove})
		want := client.Write(ctx, lease.Request{Record: v.real, Delete: remove})
		if apierrors.ReasonForError(got) != apierrors.ReasonForError(want) {
			t.Fatalf("a write of %+v (delete: %t) gives %v, and on the server %v", v.real, remove, got, want)
		}
		if got == nil && !remove {
			stored, err := leases.Get(ctx, "x", metav1.GetOptions{})
			must(t, err)
			versions = append(versions, version{lease.RecordOf(stored), w.server.leases[0]})
		}
	}
}
