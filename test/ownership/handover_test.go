package ownership

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/test/internal/harness"
)

// watchVersions returns a function that waits for an object's deletion, and
// returns every version since the given one.
func (o *operator) watchVersions(object client.Object) func() []metav1.Object {
	list := &metav1.PartialObjectMetadataList{}
	list.SetGroupVersionKind(o.example.GetObjectKind().GroupVersionKind())
	watcher, err := cluster.Client.Watch(o.t.Context(), list, &client.ListOptions{
		Namespace: o.namespace, Raw: &metav1.ListOptions{ResourceVersion: object.GetResourceVersion(), FieldSelector: "metadata.name=" + object.GetName()},
	})
	harness.Must(o.t, err)
	var versions []metav1.Object
	var ended watch.EventType
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer watcher.Stop()
		for event := range watcher.ResultChan() {
			if ended = event.Type; ended != watch.Modified {
				return
			}
			versions = append(versions, event.Object.(metav1.Object))
		}
	}()
	return func() []metav1.Object {
		if <-done; ended != watch.Deleted {
			o.t.Fatalf("the watch ended with %q, before the deletion", ended)
		}
		return versions
	}
}

func TestAHandoverIsTwoWritesAndKeepsTheFinalizer(t *testing.T) {
	const handovers = 100
	o := newOperator(t)
	o.start("prod")
	o.start("laptop")
	object := o.create("ball", "")
	o.await(reconciled, "prod", object)
	versions := o.watchVersions(o.get(object))
	writes := o.writes()
	for i := range handovers {
		next := []string{"laptop", "prod"}[i%2]
		o.route(object, next)
		o.await(reconciled, next, object)
	}
	cluster.ExpectWrites(t, writes, 2*handovers)
	o.expectCalls(released, handovers, object)

	o.delete(object)
	seen := versions()
	if len(seen) < 3*handovers {
		t.Errorf("the watch saw %d versions, want three for each handover", len(seen))
	}
	for _, version := range seen {
		if !slices.Equal(version.GetFinalizers(), []string{o.keys.Finalizer}) {
			t.Fatalf("version %s has the finalizers %v", version.GetResourceVersion(), version.GetFinalizers())
		}
	}
}

func TestDeletionAtEachStepOfAHandover(t *testing.T) {
	// Each step deletes the object at its point, and has rerouted it by its end.
	pausedIn := func(h hook) func(*operator, *instance, client.Object) {
		return func(o *operator, _ *instance, object client.Object) {
			reached, resume := make(chan struct{}, 1), make(chan struct{})
			o.onCall(func(_ context.Context, c call) error {
				if c.hook == h && c.instance == "prod" {
					reached <- struct{}{}
					<-resume
				}
				return nil
			})
			if h == reconciled {
				o.touch(object)
				<-reached
				o.route(object, "laptop")
			} else {
				o.route(object, "laptop")
				<-reached
			}
			o.delete(object)
			close(resume)
		}
	}
	for name, step := range map[string]func(*operator, *instance, client.Object){
		"while the holder drains":     pausedIn(reconciled),
		"before the claim is removed": pausedIn(released),
		"while nobody has it": func(o *operator, laptop *instance, object client.Object) {
			laptop.deaf.Lock()
			defer laptop.deaf.Unlock()
			o.route(object, "laptop")
			o.awaitState(object, "", o.keys.Finalizer)
			o.delete(object)
		},
		"after the next claim": func(o *operator, _ *instance, object client.Object) {
			o.route(object, "laptop")
			o.awaitState(object, "laptop", o.keys.Finalizer)
			o.delete(object)
		},
	} {
		t.Run(name, func(t *testing.T) {
			o := newOperator(t)
			o.start("prod")
			laptop := o.start("laptop")
			object := o.create("w", "")
			o.await(reconciled, "prod", object)
			step(o, laptop, object)
			o.awaitGone(object)
			if len(o.of(object, finalized)) == 0 {
				t.Error("G3: it went with no cleanup")
			}
		})
	}
}

// touch changes the spec, which passes the predicate.
func (o *operator) touch(object client.Object) {
	o.t.Helper()
	patch := fmt.Appendf(nil, `{"spec":{"touched":"%d"}}`, time.Now().UnixNano())
	harness.Must(o.t, cluster.Client.Patch(o.t.Context(), object.DeepCopyObject().(client.Object), client.RawPatch(types.MergePatchType, patch)))
}

func TestANewOwnerWaitsForItsCacheToCatchUp(t *testing.T) {
	o := newOperator(t)
	first := o.start("prod-1")
	second := o.start("prod-2")
	objects := o.createMany("w", "", 60)
	o.awaitSpread(objects, "prod-1", "prod-2")

	second.deaf.Lock()
	var moving []client.Object
	for _, object := range objects {
		if calls := o.of(object, reconciled); calls[len(calls)-1].instance == "prod-1" {
			o.touch(object)
			moving = append(moving, object)
		}
	}
	first.stop()
	harness.Eventually(t, "the partitions move", func() error { return harness.Expect(o.countLogs(`"count"=256`) == 2, "not yet") })
	stale := func() error {
		for _, object := range moving {
			for _, c := range o.of(object, reconciled) {
				if c.instance == "prod-2" && c.object.GetGeneration() < 2 {
					return fmt.Errorf("G5: %s was reconciled on a stale copy", object.GetName())
				}
			}
		}
		return nil
	}
	func() {
		defer second.deaf.Unlock()
		harness.Consistently(t, "nothing stale is reconciled", 2*time.Second, stale)
	}()
	o.awaitSpread(objects, "prod-2")
	harness.Must(t, stale())
}

func TestCopiedAndReplacedObjectsGetOneOwner(t *testing.T) {
	o := newOperator(t, shortLease)
	o.start("prod-1")
	o.start("prod-2")
	o.start("laptop")
	original := o.create("original", "")
	o.await(reconciled, "prod", original)
	original = o.get(original)
	claim := original.GetAnnotations()[o.keys.Claim]

	type expectation struct {
		object client.Object
		holder string
	}
	var copies []expectation
	for i := range 12 {
		holder := []string{"prod", "laptop"}[i%2]
		// A term that no Lease knows, as in a backup, and one that is malformed.
		copied := []string{claim, claim + "x", "gibberish"}[i%3]
		object := o.draft(fmt.Sprint("copy-", i), "")
		object.SetLabels(original.GetLabels())
		object.SetAnnotations(map[string]string{o.keys.Claim: copied, o.keys.Route: holder})
		if i < 6 {
			object.SetFinalizers(original.GetFinalizers())
		}
		cluster.Create(t, object)
		copies = append(copies, expectation{object, holder})
	}
	for _, c := range copies {
		o.await(reconciled, c.holder, c.object)
		o.awaitState(c.object, c.holder, o.keys.Finalizer)
		want := format.PartitionOf(o.namespace, c.object.GetName(), false).String()
		if got := o.get(c.object).GetLabels()[o.keys.Partition]; got != want {
			t.Errorf("%s has the partition label %s, want %s", c.object.GetName(), got, want)
		}
	}

	replacement := o.draft("original", "")
	replacement.SetResourceVersion(o.get(original).GetResourceVersion())
	harness.Must(t, cluster.Client.Update(t.Context(), replacement))
	o.awaitState(original, "prod", o.keys.Finalizer)
}
