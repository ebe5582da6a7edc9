package ownership

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"envshard.dev/envshard/controller"
	"envshard.dev/envshard/internal/sandbox"
	"envshard.dev/envshard/test/internal/harness"
)

func withCache(mode controller.CacheMode) setup { return func(p *plan) { p.options.Cache = mode } }

// cached returns how many objects and Secrets an instance has in memory.
func (in *instance) cached() (objects, secrets int) {
	count := func(example client.Object) int {
		// A list would ask the API server for the rest, and so would an informer that is not a sharded controller's.
		informer, err := in.cache.GetInformer(*in.controllerContext.Load(), example)
		harness.Must(in.t, err)
		var n atomic.Int64
		registration, err := informer.AddEventHandler(toolscache.ResourceEventHandlerDetailedFuncs{AddFunc: func(_ any, initial bool) {
			if initial {
				n.Add(1)
			}
		}})
		harness.Must(in.t, err)
		toolscache.WaitFor(in.t.Context(), "", registration.HasSyncedChecker())
		harness.Must(in.t, informer.RemoveEventHandler(registration))
		return int(n.Load())
	}
	return count(in.example), count(&corev1.Secret{})
}

// listing checks that a parent which has a child always finds it in a List.
type listing struct{ parent }

func (l listing) Reconcile(ctx context.Context, object client.Object) (reconcile.Result, error) {
	if calls := l.in.of(object, reconciled); len(calls) > 0 && calls[0].instance != l.in.id {
		var secrets corev1.SecretList
		if err := l.in.client.List(ctx, &secrets); err != nil {
			return reconcile.Result{}, err
		}
		if !slices.ContainsFunc(secrets.Items, func(s corev1.Secret) bool { return metav1.IsControlledBy(&s, object) }) {
			l.in.t.Errorf("%s finds no child of %s", l.in.id, object.GetName())
		}
	}
	return l.parent.Reconcile(ctx, object)
}

func TestAPartitionedCacheHoldsOnlyItsShare(t *testing.T) {
	const count = 90
	o := newOperator(t, withCache(controller.PartitionedCache), func(p *plan) {
		p.complete = append(p.complete, controller.Children(&corev1.Secret{}))
		p.build = func(in *instance, b *builder.Builder) reconcile.Reconciler {
			b.Owns(&corev1.Secret{})
			return controller.Lifecycle(listing{parent{plain{in}}})
		}
	})
	first := o.start("prod-1")
	objects := o.createMany("w", "", count)
	o.awaitSpread(objects, "prod-1")
	awaitShares := func(instances ...*instance) {
		t.Helper()
		harness.Eventually(t, "each object and child is in one cache", func() error {
			var allObjects, allSecrets int
			for _, in := range instances {
				objects, secrets := in.cached()
				allObjects, allSecrets = allObjects+objects, allSecrets+secrets
			}
			return harness.Expect(allObjects == count && allSecrets == count, "they hold %d objects and %d Secrets", allObjects, allSecrets)
		})
	}
	awaitShares(first)

	writes := o.writes()
	writes.Resource, writes.Where = "", func(r sandbox.Request) bool {
		return r.Namespace == o.namespace && (r.Resource == "widgets" || r.Resource == "secrets")
	}
	second, third := o.start("prod-2"), o.start("prod-3")
	o.awaitSpread(objects, "prod-1", "prod-2", "prod-3")
	awaitShares(first, second, third)
	first.stop()
	o.awaitSpread(objects, "prod-2", "prod-3")
	awaitShares(second, third)
	full := o.start("prod-4", withCache(controller.FullCache))
	o.awaitSpread(objects, "prod-2", "prod-3", "prod-4")
	awaitShares(full)
	cluster.ExpectWrites(t, writes, 0)
	o.expectCalls(deleted, 0, objects...)

	laptop := o.start("laptop")
	o.route(objects[0], "laptop")
	o.await(reconciled, "laptop", objects[0])
	// Children come by the partition, so a neighbour's may come too.
	neighbours := slices.DeleteFunc(slices.Clone(objects), func(object client.Object) bool { return partition(object) != partition(objects[0]) })
	if objects, secrets := laptop.cached(); objects != 1 || secrets != len(neighbours) {
		t.Errorf("the laptop holds %d objects and %d Secrets, want 1 and %d", objects, secrets, len(neighbours))
	}
	if err := laptop.client.Get(t.Context(), client.ObjectKeyFromObject(objects[1]), o.draft("", "")); err != nil {
		t.Errorf("reading an object that is cached elsewhere: %v", err)
	}
}
