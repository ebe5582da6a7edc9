package parity

import (
	"context"
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"envshard.dev/envshard/test/internal/harness"
)

func mapsTo(name, key string) string {
	return habit(name, func(o *operator) error {
		request := reconcile.Request{}
		if request.Name = key; key != "" {
			request.Namespace = o.namespace
		}
		b := ctrl.NewControllerManagedBy(o.Manager).Named("all").
			Watches(&corev1.ConfigMap{}, handler.EnqueueRequestsFromMapFunc(func(context.Context, client.Object) []reconcile.Request { return []reconcile.Request{request} }))
		return o.complete(b, &corev1.ConfigMap{}, idle)
	})
}

// These map every event to one key, which names no object.
var mapsToOneKey = []string{mapsTo("empty-key", ""), mapsTo("made-up-key", "everything")}

func TestAKeyThatNamesNoObjectIsReconciled(t *testing.T) {
	for _, habit := range mapsToOneKey {
		for _, placement := range []string{"claimed", "unclaimed"} {
			t.Run(habit+" "+placement, func(t *testing.T) {
				quick(t, habit, func(f *fleet) {
					f.create(1, nil)
					f.await(end, f.start("--placement", placement).name, "")
				})
			})
		}
	}
}

var madeUpKeys = []string{"a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l"}

// pollsMadeUpKeys has the leader ask for each key once. They keep themselves going by RequeueAfter.
var pollsMadeUpKeys = habit("polls-keys", func(o *operator) error {
	events := make(chan event.GenericEvent)
	feeder := manager.RunnableFunc(func(context.Context) error {
		for _, key := range madeUpKeys {
			object := &corev1.ConfigMap{}
			object.Namespace, object.Name = o.namespace, key
			events <- event.GenericEvent{Object: object}
		}
		return nil
	})
	b := o.configMaps().WatchesRawSource(source.Channel(events, &handler.EnqueueRequestForObject{}))
	return errors.Join(o.Add(feeder), o.complete(b, &corev1.ConfigMap{}, func(_ context.Context, request ctrl.Request) (ctrl.Result, error) {
		o.note("polled", request.Name, "")
		return ctrl.Result{RequeueAfter: 500 * time.Millisecond}, nil
	}))
})

func TestTimersOfMadeUpKeysGoOnWhenAReplicaIsAdded(t *testing.T) {
	quick(t, pollsMadeUpKeys, func(f *fleet) {
		f.join()
		f.awaitPolled(time.Time{}, madeUpKeys)
		f.join()
		f.awaitPolled(time.Now().Add(2*time.Second), madeUpKeys)
	})
}

// pollsAfterDeletion waits by RequeueAfter for something outside the cluster to go, once its object has.
var pollsAfterDeletion = habit("polls-after-deletion", func(o *operator) error {
	return o.complete(o.configMaps().Watches(&corev1.Secret{}, &handler.EnqueueRequestForObject{}), &corev1.ConfigMap{}, func(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
		if err := o.GetClient().Get(ctx, request.NamespacedName, &corev1.ConfigMap{}); !apierrors.IsNotFound(err) {
			return ctrl.Result{}, err
		}
		if o.note("gone", request.Name, ""); len(o.read("gone")) < 3 {
			return ctrl.Result{RequeueAfter: time.Second}, nil
		}
		o.note("cleaned", request.Name, "")
		return ctrl.Result{}, nil
	})
})

func TestAReconcilerMayGoOnAfterItsObjectHasGone(t *testing.T) {
	quick(t, pollsAfterDeletion, func(f *fleet) {
		name := f.create(1, nil)[0]
		f.await(end, f.join().name, name)
		harness.Must(f, f.cluster.Client.Delete(f.Context(), f.get(name)))
		// Another request for the name takes the timer's place in the queue.
		f.await("gone", "", name)
		f.cluster.Create(f, &corev1.Secret{ObjectMeta: f.meta(name)})
		f.await("cleaned", "", name)
	})
}

// servesTwoScopes has one controller for a cluster-scoped kind and a namespaced one, and tells them apart by the request's namespace.
var servesTwoScopes = habit("two-scopes", func(o *operator) error {
	b := ctrl.NewControllerManagedBy(o.Manager).For(&rbacv1.ClusterRole{}, builder.WithPredicates(predicate.NewPredicateFuncs(func(role client.Object) bool {
		return role.GetName() == o.namespace
	}))).Watches(&corev1.ConfigMap{}, &handler.EnqueueRequestForObject{})
	return o.complete(b, &rbacv1.ClusterRole{}, func(_ context.Context, request ctrl.Request) (ctrl.Result, error) {
		o.note("asked", request.String(), "")
		return ctrl.Result{}, nil
	})
})

func TestAControllerOfAClusterScopedKindSeesARequestsNamespace(t *testing.T) {
	for _, placement := range []string{"claimed", "unclaimed"} {
		t.Run(placement, func(t *testing.T) {
			quick(t, servesTwoScopes, func(f *fleet) {
				alone := f.meta(f.create(1, nil)[0])
				namespace := alone.Namespace
				role := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: namespace}}
				f.cluster.Create(f, role)
				// Its claim, from this test's Lease namespace, would keep a later run's processes from joining.
				f.Cleanup(func() { harness.Must(f, f.cluster.Client.Delete(context.Background(), role)) })
				f.cluster.Create(f, &corev1.ConfigMap{ObjectMeta: f.meta(namespace)})
				f.join("--placement", placement)
				f.await("asked", "", namespace+"/"+alone.Name)
				f.await("asked", "", "/"+namespace)
				f.await("asked", "", namespace+"/"+namespace)
			})
		})
	}
}
