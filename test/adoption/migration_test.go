package adoption

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"envshard.dev/envshard/controller"
	"envshard.dev/envshard/internal/sandbox"
	"envshard.dev/envshard/test/internal/harness"
)

const handWritten = "example.com/cleanup"

// newMigration returns an operator that has leader election, and the default durations.
func newMigration(t *testing.T) *operator {
	o := newOperator(t)
	o.shards.LeaseDuration, o.shards.DrainTimeout = 0, 0
	o.manager.LeaderElection, o.manager.LeaderElectionID, o.manager.LeaderElectionNamespace = true, "old", o.name
	return o
}

// withFinalizer is the reconciler of the days before envshard.
func (o *operator) withFinalizer(mgr manager.Manager, version string) reconcile.Reconciler {
	return kept(mgr, func(ctx context.Context, object *corev1.ConfigMap) (reconcile.Result, error) {
		o.note(object.Name, version)
		change := controllerutil.AddFinalizer
		if object.DeletionTimestamp != nil {
			o.note("cleanup "+object.Name, version)
			change = controllerutil.RemoveFinalizer
		}
		if !change(object, handWritten) {
			return reconcile.Result{}, nil
		}
		return reconcile.Result{}, mgr.GetClient().Update(ctx, object)
	})
}

// runOld starts a manager without envshard.
func (o *operator) runOld() process {
	o.t.Helper()
	options := o.manager
	options.RetryPeriod = new(500 * time.Millisecond)
	options.LeaseDuration, options.RenewDeadline = new(harness.Patience), new(time.Minute)
	mgr, err := manager.New(cluster.Config(), options)
	harness.Must(o.t, err)
	harness.Must(o.t, configMaps(mgr).Complete(o.withFinalizer(mgr, "old")))
	return launch(o.t, mgr, "")
}

// stopOld also releases the process's Lease. client-go would try only once, and give up if an
// instance labelled the Lease, or a cancelled renewal was stored, between its read and its write.
func (o *operator) stopOld(old process) {
	o.t.Helper()
	harness.Must(o.t, old.stop())
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: o.name, Name: "old"}}
	harness.Must(o.t, cluster.Client.Patch(o.t.Context(), lease, client.RawPatch(types.MergePatchType, []byte(`{"spec":{"holderIdentity":"","leaseDurationSeconds":1}}`))))
}

// createProtected returns an object once the old process has given it its finalizer.
func (o *operator) createProtected(name string) *corev1.ConfigMap {
	o.t.Helper()
	object := o.create(name, nil)
	harness.Eventually(o.t, "the finalizer", func() error {
		object = refresh(o.t, object)
		return harness.Expect(len(object.Finalizers) > 0, "there is none")
	})
	return object
}

// deleteProtected deletes an object, and checks that each version since the one
// given had one finalizer.
func (o *operator) deleteProtected(object *corev1.ConfigMap) {
	t := o.t
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	versions, err := cluster.Client.Watch(ctx, &corev1.ConfigMapList{}, client.InNamespace(o.name),
		client.MatchingFields{"metadata.name": object.Name}, &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: object.ResourceVersion}})
	harness.Must(t, err)
	defer versions.Stop()
	harness.Must(t, cluster.Client.Delete(ctx, object))
	for event := range versions.ResultChan() {
		version, ok := event.Object.(*corev1.ConfigMap)
		if !ok || len(version.Finalizers) != 1 {
			t.Fatalf("G3: the watch got %s %v", event.Type, event.Object)
		}
		if event.Type == watch.Deleted {
			return
		}
	}
	t.Fatalf("%s did not go", object.Name)
}

func TestTheWayIn(t *testing.T) {
	o := newMigration(t)
	o.setup = func(mgr manager.Manager, id string) error {
		singleton := manager.RunnableFunc(func(context.Context) error { o.note("singleton", "ran"); return nil })
		return errors.Join(mgr.Add(singleton), controller.Complete(mgr, configMaps(mgr), &corev1.ConfigMap{}, o.withFinalizer(mgr, environmentOf(id))))
	}
	old := o.runOld()
	ours, theirs := o.createProtected("ours"), o.createProtected("theirs")
	harness.Must(t, annotate(t, theirs, o.keys.Route, "laptop"))
	unelected := o.manager
	unelected.LeaderElection = false
	fleet := []process{o.run("prod-1", o.manager), o.run("prod-2", o.manager), o.run("laptop", unelected)}
	for _, p := range fleet {
		harness.Eventually(t, "a waiting instance to be ready", ready(p.probes))
	}
	harness.Consistently(t, "the new instances to wait, ready", 3*time.Second, func() error {
		return errors.Join(o.has("ours", "old")(), o.has("theirs", "old")(), o.has("singleton")(), ready(fleet[0].probes)())
	})

	o.stopOld(old)
	o.awaitNotes("ours", "old", "prod")
	o.awaitNotes("theirs", "old", "laptop")
	o.awaitNotes("singleton", "ran")

	// The old version returns, and the instance that took the Lease may be the one to go.
	o.runOld()
	harness.Must(t, fleet[0].stop())
	lease := refresh(t, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: o.name, Name: "old"}})
	harness.Consistently(t, "the old process to wait", time.Duration(*lease.Spec.LeaseDurationSeconds+2)*time.Second, o.has("ours", "old", "prod"))
	o.deleteProtected(ours)
	o.deleteProtected(theirs)
	harness.Must(t, errors.Join(o.has("cleanup ours", "prod")(), o.has("cleanup theirs", "laptop")()))
}

func TestTheWayBackFromALifecycleThatKeptTheFinalizersName(t *testing.T) {
	o := newMigration(t)
	o.shards.Finalizer = handWritten
	o.setup = func(mgr manager.Manager, id string) error {
		return controller.Complete(mgr, configMaps(mgr), &corev1.ConfigMap{}, controller.Lifecycle(finalizing{o.noting("", id), o.noting("cleanup ", id)}))
	}
	old := o.runOld()
	before, doomed := o.createProtected("before"), o.createProtected("doomed")
	prod := o.run("prod", o.manager)
	harness.Eventually(t, "prod to be ready", ready(prod.probes))
	o.stopOld(old)
	o.awaitNotes("before", "old", "prod")
	o.deleteProtected(doomed)
	during := o.createProtected("during")
	o.awaitNotes("during", "prod")

	o.runOld()
	harness.Must(t, prod.stop())
	o.awaitNotes("before", "old", "prod", "old")
	o.deleteProtected(before)
	o.deleteProtected(during)
	for name, want := range map[string]string{"doomed": "prod", "before": "old", "during": "old"} {
		if got := o.noted("cleanup " + name); !slices.Equal(got, []string{want}) {
			t.Errorf("%s was cleaned up by %v, want %s", name, got, want)
		}
	}
}

func TestLosingSightOfTheElectionLeaseStopsWorkAndEndsNoProcess(t *testing.T) {
	o := newMigration(t)
	var away atomic.Bool
	o.config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(request *http.Request) (*http.Response, error) {
			if away.Load() && strings.HasSuffix(request.URL.Path, "/leases/old") {
				return nil, errors.New("the Lease is out of reach")
			}
			return next.RoundTrip(request)
		})
	})
	o.setup = func(mgr manager.Manager, id string) error {
		singleton := manager.RunnableFunc(func(ctx context.Context) error { o.note("singleton", id); <-ctx.Done(); return nil })
		return errors.Join(mgr.Add(singleton), controller.Complete(mgr, configMaps(mgr), &corev1.ConfigMap{}, kept(mgr, o.noting("", "reconciled"))))
	}
	fleet := []process{o.run("prod-1", o.manager)}
	o.awaitNotes("singleton", "prod-1")
	fleet = append(fleet, o.run("prod-2", o.manager))
	harness.Eventually(t, "the second instance", ready(fleet[1].probes))

	away.Store(true)
	since := time.Now()
	for _, p := range fleet {
		harness.Eventually(t, "an instance to stop", probe(p.probes, "/readyz", http.StatusInternalServerError))
	}
	o.create("a", nil)
	harness.Consistently(t, "no work", time.Second, o.has("a"))
	away.Store(false)
	o.awaitNotes("a", "reconciled")
	cluster.ExpectWrites(t, sandbox.Filter{Namespace: o.name, Resource: "leases", Verb: "create", Since: since}, 0)
	harness.Must(t, errors.Join(o.has("singleton", "prod-1")(), fleet[1].stop(), fleet[0].stop()))
}

func TestAnElectionLeaseThatCannotBeHeldIsAnError(t *testing.T) {
	o := newMigration(t)
	o.confine(o.name)
	o.setup, o.manager.LeaderElectionNamespace = setupIdle, cluster.Namespace(t)
	expectError(t, o.run("prod", o.manager).wait(), "Keep the operator's leader election Role")
}
