package ownership

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"envshard.dev/envshard/test/internal/harness"
)

// heldBy keeps the library from hearing of changes while the lock is held.
func heldBy(listeners *sync.Mutex) setup {
	return func(p *plan) {
		p.manager.Cache.NewInformer = harness.HoldingListeners(func(client.Object) {
			listeners.Lock()
			defer listeners.Unlock()
		})
	}
}

func TestAReconcileIsNeverGivenACopyThatHasLostItsClaim(t *testing.T) {
	var listeners sync.Mutex
	o := newOperator(t, heldBy(&listeners))
	o.start("prod")
	object := o.create("w", "")
	o.await(reconciled, "prod", object)
	editReconciled := func() bool {
		return slices.ContainsFunc(o.of(object, reconciled), func(c call) bool { return c.object.GetGeneration() > 1 })
	}

	// The controller hears of the edit before the library does.
	func() {
		listeners.Lock()
		defer listeners.Unlock()
		edit := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:null}},"spec":{"edited":true}}`, o.keys.Claim)
		harness.Must(t, cluster.Client.Patch(t.Context(), object, client.RawPatch(types.MergePatchType, edit)))
		harness.Eventually(t, "the controller acts on the edit", func() error {
			return harness.Expect(o.countLogs("Putting a reconcile off") > 0 || editReconciled(), "it has not")
		})
	}()
	harness.Eventually(t, "the edit is reconciled", func() error { return harness.Expect(editReconciled(), "it is not") })
	for _, c := range o.of(object, reconciled) {
		if c.object.GetResourceVersion() == object.GetResourceVersion() {
			t.Errorf("G1: version %s, which has no claim, was reconciled", object.GetResourceVersion())
		}
	}
}

func TestACleanupIsNotGivenUpOverAStrippedClaim(t *testing.T) {
	var listeners sync.Mutex
	o := newOperator(t, heldBy(&listeners), func(p *plan) { p.manager.Client.Cache = nil })
	prod := o.start("prod")
	object := o.create("w", "")
	o.await(reconciled, "prod", object)

	stripped := make(chan struct{})
	o.onCall(func(ctx context.Context, c call) error {
		if c.hook != finalized {
			return nil
		}
		select {
		case <-stripped:
		case <-ctx.Done():
		}
		// This read bypasses the cache. A terminal error is given up at once.
		if err := prod.client.Get(ctx, client.ObjectKeyFromObject(c.object), o.draft("", "")); err != nil {
			return reconcile.TerminalError(err)
		}
		return nil
	})
	o.delete(object)
	o.await(finalized, "prod", object)
	func() {
		listeners.Lock()
		defer listeners.Unlock()
		harness.Must(t, o.merge(object, "annotations", map[string]*string{o.keys.Claim: nil}))
		close(stripped)
		harness.Eventually(t, "Finalize fails", func() error {
			return harness.Expect(o.countLogs("lacks the instance's claim") > 0, "it has not")
		})
	}()
	o.awaitGone(object)
	if calls := len(o.of(object, finalized)); calls < 2 {
		t.Error("G3: the object went although Finalize never succeeded")
	}
}
