package ownership

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	runtimecontroller "sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"envshard.dev/envshard/controller"
	"envshard.dev/envshard/observability"
	"envshard.dev/envshard/test/internal/harness"
)

func TestDeletedIsCalledOnTheLastOwnerAlone(t *testing.T) {
	o := newOperator(t, withoutFinalize)
	o.start("prod-1")
	o.start("prod-2")
	o.start("laptop")
	objects := o.createMany("w", "", 10)
	o.await(reconciled, "prod", objects...)
	o.route(objects[0], "laptop")
	o.await(reconciled, "laptop", objects[0])
	o.awaitState(objects[0], "laptop")

	o.delete(objects...)
	for _, object := range objects {
		calls := o.of(object, reconciled)
		o.await(deleted, calls[len(calls)-1].instance, object)
	}
	cluster.ExpectQuiet(t, o.writes(), time.Second)
	o.expectCalls(deleted, 1, objects...)
}

func TestARecreatedObjectWaitsForTheOldOnesDeleted(t *testing.T) {
	o := newOperator(t, withoutFinalize)
	prod := o.start("prod")
	old := o.create("w", "")
	o.await(reconciled, "prod", old)
	var failures atomic.Int32
	o.onCall(func(_ context.Context, c call) error {
		switch {
		case c.hook == deleted && failures.Add(1) < 4:
			return errors.New("not yet")
		case c.hook == reconciled && c.object.GetUID() != old.GetUID() && failures.Load() < 4:
			t.Error("the new object was reconciled before Deleted had succeeded")
		}
		return nil
	})

	prod.deaf.Lock()
	o.delete(old)
	recreated := o.create("w", "")
	prod.deaf.Unlock()
	o.await(reconciled, "prod", recreated)
	o.expectCalls(deleted, 4, old)
	o.expectCalls(deleted, 0, recreated)
	o.expectCalls(released, 0, old)
}

// kept is a reconciler as people write them without envshard. It notes who was
// told that a name is not found.
type kept struct {
	mu       sync.Mutex
	notFound []string
}

func (k *kept) setup(p *plan) {
	p.build = func(in *instance, _ *builder.Builder) reconcile.Reconciler {
		return reconcile.Func(func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
			object := in.draft("", "")
			if err := in.client.Get(ctx, request.NamespacedName, object); apierrors.IsNotFound(err) {
				k.mu.Lock()
				defer k.mu.Unlock()
				k.notFound = append(k.notFound, in.id)
				return reconcile.Result{}, nil
			} else if err != nil {
				return reconcile.Result{}, err
			}
			return plain{in}.Reconcile(ctx, object)
		})
	}
}

func (k *kept) told() []string {
	k.mu.Lock()
	defer k.mu.Unlock()
	return slices.Compact(slices.Clone(k.notFound))
}

func TestAKeptReconcilerSeesNotFoundOnlyAsTheLastOwner(t *testing.T) {
	t.Parallel()
	t.Run("through the cache", func(t *testing.T) { replaceUnderADeafOwner(t, nil) })
	t.Run("past the cache", func(t *testing.T) { replaceUnderADeafOwner(t, []client.Object{&corev1.ConfigMap{}}) })
}

func replaceUnderADeafOwner(t *testing.T, uncached []client.Object) {
	var k kept
	o := newOperator(t, k.setup, func(p *plan) { p.manager.Client.Cache.DisableFor = uncached })
	o.example, o.resource = &corev1.ConfigMap{}, "configmaps"
	prod := o.start("prod")
	o.start("laptop")
	old := o.create("w", "")
	o.await(reconciled, "prod", old)

	// By the time prod hears of the deletion, the name is the laptop's.
	prod.deaf.Lock()
	o.delete(old)
	recreated := o.create("w", "laptop")
	o.await(reconciled, "laptop", recreated)
	prod.deaf.Unlock()
	harness.Eventually(t, "prod is told", func() error { return harness.Expect(len(k.told()) > 0, "nobody is") })
	cluster.ExpectQuiet(t, o.writes(), time.Second)
	if told := k.told(); !slices.Equal(told, []string{"prod"}) {
		t.Errorf("%v saw it as not found", told)
	}
	if slices.ContainsFunc(o.of(recreated, reconciled), func(c call) bool { return c.instance == "prod" }) {
		t.Error("G1: prod reconciled the laptop's object")
	}
}

func TestAKeptReconcilerThatFailsOnNotFoundGetsTheNextObject(t *testing.T) {
	var failures atomic.Int32
	var listeners sync.Mutex
	o := newOperator(t, heldBy(&listeners), func(p *plan) {
		p.build = func(in *instance, b *builder.Builder) reconcile.Reconciler {
			b.WithOptions(runtimecontroller.Options{RateLimiter: workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](time.Hour, time.Hour)})
			return reconcile.Func(func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
				object := in.draft("", "")
				if in.client.Get(ctx, request.NamespacedName, object) != nil {
					failures.Add(1)
					return reconcile.Result{}, errors.New("cannot get it")
				}
				return plain{in}.Reconcile(ctx, object)
			})
		}
	})
	o.start("prod")
	old := o.create("w", "")
	o.await(reconciled, "prod", old)
	o.delete(old)
	harness.Eventually(t, "the reconciler backs off", func() error { return harness.Expect(o.countLogs("Reconciler error") > 0, "it has not failed") })
	cluster.ExpectQuiet(t, o.writes(), time.Second)

	// The controller hears of the new object before the library does, and backs off again.
	var recreated client.Object
	func() {
		listeners.Lock()
		defer listeners.Unlock()
		before := failures.Load()
		recreated = o.create("w", "")
		harness.Eventually(t, "the reconciler fails again", func() error { return harness.Expect(failures.Load() > before, "it has not") })
		cluster.ExpectQuiet(t, o.writes(), time.Second)
	}()
	o.await(reconciled, "prod", recreated)
}

func TestAnObjectThatIsDeletedInANewOwnersBacklogIsSeenOff(t *testing.T) {
	o := newOperator(t, withoutFinalize, withCache(controller.PartitionedCache))
	first := o.start("prod-1")
	objects := o.createMany("w", "", 40)
	o.awaitSpread(objects, "prod-1")

	// prod-2's only worker is busy when the rest of the partitions come, and their objects go.
	busy, proceed := context.WithCancel(t.Context())
	o.onCall(func(_ context.Context, c call) error {
		if c.instance == "prod-2" {
			<-busy.Done()
		}
		return nil
	})
	o.start("prod-2", func(p *plan) { p.manager.Controller.MaxConcurrentReconciles = 1 })
	o.awaitSpread(objects, "prod-1", "prod-2")
	first.stop()
	harness.Eventually(t, "prod-2 has every object", func() error { return harness.Expect(o.held() == len(objects), "it has %d", o.held()) })
	o.delete(objects...)
	cluster.ExpectQuiet(t, o.writes(), time.Second)
	proceed()
	o.await(deleted, "prod-2", objects...)
}

// held adds up envshard_objects_held over the operator's instances.
func (o *operator) held() (sum int) {
	families, err := metrics.Registry.Gather()
	harness.Must(o.t, err)
	for _, family := range families {
		for _, m := range family.GetMetric() {
			if family.GetName() == "envshard_objects_held" && strings.Contains(m.String(), o.name) {
				sum += int(m.GetGauge().GetValue())
			}
		}
	}
	return sum
}

func TestAWriteAfterAHandoverIsRefused(t *testing.T) {
	o := newOperator(t)
	leaked := make(chan context.Context, 1)
	o.onCall(func(ctx context.Context, c call) error {
		if c.hook == reconciled && c.instance == "prod" {
			select {
			case leaked <- ctx:
			default:
			}
		}
		return nil
	})
	prod := o.start("prod")
	o.start("laptop")
	object := o.create("w", "")
	ctx := context.WithoutCancel(<-leaked)
	write := func(name string) error {
		return prod.client.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: o.namespace, Name: name}})
	}
	harness.Must(t, write("while-held"))
	o.route(object, "laptop")
	o.await(reconciled, "laptop", object)
	if err := write("too-late"); !errors.Is(err, observability.ErrFenced) {
		t.Errorf("the late write gave %v", err)
	}
}
