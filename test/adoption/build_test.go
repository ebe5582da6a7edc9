package adoption

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	ctrlcontroller "sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"envshard.dev/envshard/controller"
	"envshard.dev/envshard/internal/sandbox"
	"envshard.dev/envshard/test/internal/harness"
)

func (o *operator) createMany(count int) (objects []*corev1.ConfigMap) {
	for i := range count {
		objects = append(objects, o.create(fmt.Sprint("object-", i), nil))
	}
	return objects
}

// awaitShared waits until each object has one note under a prefix, and expects those to name several instances.
func (o *operator) awaitShared(prefix string, objects []*corev1.ConfigMap) {
	o.t.Helper()
	owners := map[string]bool{}
	for _, object := range objects {
		o.awaitTogether("prod", prefix+object.Name)
		harness.Must(o.t, o.has(prefix+object.Name, o.last(prefix+object.Name))())
		owners[o.last(prefix+object.Name)] = true
	}
	if len(owners) < 2 {
		o.t.Errorf("only %v had any", owners)
	}
}

func configMapSource(mgr manager.Manager) source.Source {
	return source.Kind[client.Object](mgr.GetCache(), &corev1.ConfigMap{}, &handler.EnqueueRequestForObject{})
}

func TestAControllerNeedsNoBuilderAndCanWatchMoreLater(t *testing.T) {
	o := newOperator(t)
	var watchSecrets []func() error
	o.setup = func(mgr manager.Manager, id string) error {
		c, err := controller.Build(mgr, func(r reconcile.Reconciler) (ctrlcontroller.Controller, error) {
			return ctrlcontroller.New("plain", mgr, ctrlcontroller.Options{Reconciler: r})
		}, &corev1.ConfigMap{}, kept(mgr, func(ctx context.Context, object *corev1.ConfigMap) (reconcile.Result, error) {
			if o.note("plain/"+object.Name, id); mgr.GetAPIReader().Get(ctx, client.ObjectKeyFromObject(object), &corev1.Secret{}) == nil {
				o.note("later/"+object.Name, id)
			}
			return reconcile.Result{}, nil
		}))
		if err != nil {
			return err
		}
		watchSecrets = append(watchSecrets, func() error {
			return c.Watch(source.Kind[client.Object](mgr.GetCache(), &corev1.Secret{}, &handler.EnqueueRequestForObject{}))
		})
		watches := builder.ControllerManagedBy(mgr).Named("watches").Watches(&corev1.ConfigMap{}, &handler.EnqueueRequestForObject{})
		return errors.Join(c.Watch(configMapSource(mgr)), controller.Complete(mgr, watches, &corev1.ConfigMap{}, kept(mgr, o.noting("watches/", id))))
	}
	o.start("prod-1")
	o.start("prod-2")
	objects := o.createMany(24)
	o.awaitShared("plain/", objects)
	o.awaitShared("watches/", objects)
	for _, watch := range watchSecrets {
		harness.Must(t, watch())
	}
	for _, object := range objects {
		o.child(object.Name, nil)
	}
	o.awaitShared("later/", objects)
}

func TestAControllerStartsLateAndStopsAndStartsAgain(t *testing.T) {
	o := newOperator(t)
	o.shards.LeaseDuration = 20 * time.Second // The CLI waits for a renewal.
	managers := map[string]manager.Manager{}
	o.setup = func(mgr manager.Manager, id string) error {
		managers[id] = mgr
		// The informer runs before anything is known of the kind's controllers.
		_, err := mgr.GetCache().GetInformer(t.Context(), &corev1.ConfigMap{})
		return err
	}
	begin := func(id, round string) (stop func()) {
		mgr := managers[id]
		c, err := controller.Build(mgr, func(r reconcile.Reconciler) (ctrlcontroller.Controller, error) {
			return ctrlcontroller.NewUnmanaged("late", ctrlcontroller.Options{Reconciler: r, SkipNameValidation: new(true)})
		}, &corev1.ConfigMap{}, controller.Lifecycle(finalizing{o.noting(round, id), o.noting("finalized/", id)}))
		harness.Must(t, err)
		harness.Must(t, c.Watch(configMapSource(mgr)))
		ctx, cancel := context.WithCancel(t.Context())
		var running sync.WaitGroup
		running.Go(func() {
			if err := c.Start(ctx); err != nil {
				t.Error(err)
			}
		})
		t.Cleanup(running.Wait)
		return func() {
			cancel()
			running.Wait()
			harness.Must(t, mgr.GetCache().RemoveInformer(t.Context(), &corev1.ConfigMap{}))
		}
	}
	o.start("prod-1")
	o.start("prod-2")
	objects := o.createMany(24)

	stopFirst := begin("prod-1", "first/")
	harness.Eventually(t, "status to name the instance that lacks the controller", func() error {
		said := o.envshard("status").Stdout
		return harness.Expect(strings.Contains(said, "runs 0 of the 1 sharded controllers"), "it says %s", said)
	})
	harness.Eventually(t, "the instance that has it to take every object", func() error {
		return harness.Expect(!slices.ContainsFunc(objects, func(object *corev1.ConfigMap) bool { return o.last("first/"+object.Name) != "prod-1" }), "some wait")
	})
	stopSecond := begin("prod-2", "first/")
	harness.Eventually(t, "the other to get its share back", func() error {
		return harness.Expect(slices.ContainsFunc(objects, func(object *corev1.ConfigMap) bool { return o.last("first/"+object.Name) == "prod-2" }), "it has none")
	})

	stopFirst()
	stopSecond()
	doomed := objects[0]
	harness.Must(t, cluster.Client.Delete(t.Context(), doomed))
	objects = append(objects[1:], o.create("newcomer", nil))
	cluster.ExpectQuiet(t, sandbox.Filter{User: o.name, Resource: "configmaps"}, 2*time.Second)
	harness.Must(t, exists(t, doomed)())

	begin("prod-1", "second/")
	begin("prod-2", "second/")
	o.awaitShared("second/", objects)
	awaitGone(t, doomed)
	o.awaitTogether("prod", "finalized/"+doomed.Name)

	// A second controller, and a follower, join a kind that is at work.
	parent := objects[0]
	o.child("child", parent)
	for id, mgr := range managers {
		harness.Must(t, o.notingKind(mgr, id, &corev1.ConfigMap{}))
		harness.Must(t, o.notingKind(mgr, id, &corev1.Secret{}, controller.Follows(&corev1.ConfigMap{}, nil)))
		expectError(t, controller.Complete(mgr, configMaps(mgr), &corev1.ConfigMap{}, controller.Lifecycle(finalizing{idle, idle})), "add it first")
	}
	o.awaitShared("", objects)
	o.awaitTogether("prod", "child", parent.Name, "second/"+parent.Name)
}

func TestEventsThatOnlyTheLeaderHearsReachEveryOwner(t *testing.T) {
	for name, forwarded := range map[string]bool{"forwarded": true, "watched as usual": false} {
		t.Run(name, func(t *testing.T) {
			o := newOperator(t)
			news := make(chan *corev1.ConfigMap)
			o.setup = func(mgr manager.Manager, id string) error {
				events := make(chan event.GenericEvent)
				feed := manager.RunnableFunc(func(ctx context.Context) error {
					for {
						select {
						case object := <-news:
							events <- event.GenericEvent{Object: object}
						case <-ctx.Done():
							return nil
						}
					}
				})
				b, channel := configMaps(mgr), source.Channel(events, &handler.EnqueueRequestForObject{})
				option := controller.Forward(channel)
				if !forwarded {
					b, option = b.WatchesRawSource(channel), nil
				}
				b = b.WithEventFilter(predicate.NewPredicateFuncs(func(client.Object) bool { return false }))
				return errors.Join(mgr.Add(feed), controller.Complete(mgr, b, &corev1.ConfigMap{}, kept(mgr, func(_ context.Context, object *corev1.ConfigMap) (reconcile.Result, error) {
					o.note(object.Data["round"]+object.Name, id)
					return reconcile.Result{}, nil
				}), option))
			}
			o.start("prod-1")
			o.start("prod-2")
			o.start("prod-3")
			objects := o.createMany(20)
			for _, object := range objects {
				news <- object
			}
			o.awaitShared("", objects)
			others := slices.DeleteFunc(slices.Clone(objects), func(object *corev1.ConfigMap) bool { return o.last(object.Name) == "prod-1" })
			for _, object := range others {
				harness.Must(t, cluster.Client.Patch(t.Context(), object, mergePatch(`{"data":{"round":"again/"}}`)))
			}
			writes := sandbox.Filter{User: o.name, Resource: "configmaps", Since: time.Now()}
			for _, object := range objects {
				news <- object
			}
			for _, object := range others {
				o.awaitNotes("again/"+object.Name, o.last(object.Name))
			}
			cluster.ExpectWrites(t, writes, 0)
		})
	}
}
