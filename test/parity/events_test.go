package parity

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"envshard.dev/envshard/controller"
	"envshard.dev/envshard/test/internal/harness"
)

func idle(context.Context, ctrl.Request) (ctrl.Result, error) { return ctrl.Result{}, nil }

// feedsAChannel has a Runnable, and so the leader alone, send an event for each key that the test notes.
var feedsAChannel = habit("channel", func(o *operator) error {
	events := make(chan event.GenericEvent)
	feeder := manager.RunnableFunc(func(ctx context.Context) error {
		for sent := 0; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
			for _, e := range o.read("send")[sent:] {
				object := &corev1.Secret{}
				object.Namespace, object.Name, sent = o.namespace, e.Key, sent+1
				events <- event.GenericEvent{Object: object}
			}
		}
		return nil
	})
	b := ctrl.NewControllerManagedBy(o.Manager).For(&corev1.Secret{}).WatchesRawSource(source.Channel(events, &handler.EnqueueRequestForObject{}))
	var options []controller.KindOption
	if o.placement == "follows" {
		options = append(options, followsByLabel)
	}
	return errors.Join(o.Add(feeder), habits[plain](o), o.complete(b, &corev1.Secret{}, func(_ context.Context, request ctrl.Request) (ctrl.Result, error) {
		o.note(served, request.Name, strconv.Itoa(min(len(o.read("send")), 1)))
		return ctrl.Result{}, nil
	}, options...))
})

var followsByLabel = controller.Follows(&corev1.ConfigMap{}, func(secret client.Object) (client.ObjectKey, bool) {
	name, ok := secret.GetLabels()["root"]
	return client.ObjectKey{Name: name}, ok
})

func (f *fleet) createFollower(name, root string) *corev1.Secret {
	secret := &corev1.Secret{ObjectMeta: f.meta(name)}
	secret.Labels = map[string]string{"root": root}
	f.cluster.Create(f, secret)
	return secret
}

func TestAChannelsEventsReachEveryOwner(t *testing.T) {
	for placement, run := range map[string]func(*testing.T, string, func(*fleet)){"claimed": quick, "follows": quick, "unclaimed": slow} {
		t.Run(placement, func(t *testing.T) {
			run(t, feedsAChannel, func(f *fleet) {
				for range 2 {
					f.join("--placement", placement)
				}
				var names []string
				for _, root := range f.create(20, nil) {
					names = append(names, f.createFollower("secret-of-"+root, root).Name)
				}
				f.awaitServed(names...)
				f.awaitQuiet()
				f.version = 1
				for _, name := range names {
					f.note("send", name, "")
				}
				f.awaitServed(names...)
			})
		})
	}
}

// awaitQuiet waits until no reconcile has begun for a second.
func (f *fleet) awaitQuiet() {
	f.Helper()
	harness.Eventually(f, "the reconciles to end", func() error {
		entries := f.read(begin)
		return harness.Expect(time.Since(entries[len(entries)-1].At) > time.Second, "they go on")
	})
}

// lists counts all objects in each reconcile, as one does to find what is unused.
var lists = habit("lists", func(o *operator) error {
	return o.complete(o.configMaps(), &corev1.ConfigMap{}, o.forConfigMaps(func(ctx context.Context, object *corev1.ConfigMap) (ctrl.Result, error) {
		var all corev1.ConfigMapList
		err := o.GetClient().List(ctx, &all)
		if err == nil && object.Data["version"] != "" {
			o.note("listed", object.Name, strconv.Itoa(len(all.Items)))
		}
		return ctrl.Result{}, err
	}))
})

func TestAListIsWholeUnderThePartitionedCache(t *testing.T) {
	quick(t, lists, func(f *fleet) {
		f.join("--cache", "partitioned")
		f.join("--cache", "partitioned")
		names := f.create(20, nil)
		f.awaitServed(names...)
		f.change(names...)
		f.awaitServed(names...)
		for _, e := range f.read("listed") {
			if e.Text != "20" {
				f.Fatalf("a reconcile of %s listed %s of 20 objects", e.Key, e.Text)
			}
		}
	})
}

// hasTimers has a second controller, which rejects Create events and keeps itself going by RequeueAfter.
var hasTimers = habit("timers", func(o *operator) error {
	edited := predicate.Funcs{
		CreateFunc: func(event.CreateEvent) bool { return false },
		UpdateFunc: func(e event.UpdateEvent) bool {
			return e.ObjectOld.(*corev1.ConfigMap).Data["version"] != e.ObjectNew.(*corev1.ConfigMap).Data["version"]
		},
	}
	return errors.Join(habits[plain](o), o.complete(o.configMaps().Named("poller").WithEventFilter(edited), &corev1.ConfigMap{},
		func(_ context.Context, request ctrl.Request) (ctrl.Result, error) {
			o.note("polled", request.Name, "")
			return ctrl.Result{RequeueAfter: 500 * time.Millisecond}, nil
		}))
})

func TestTimersGoOnWhenAReplicaIsAdded(t *testing.T) {
	quick(t, hasTimers, func(f *fleet) {
		names := f.create(12, nil)
		f.join()
		f.awaitServed(names...)
		f.change(names...)
		for _, name := range names {
			f.await("polled", "", name)
		}
		// A request that was once put off must not cost the timer either.
		setPause := func(value string) {
			for _, name := range names {
				f.patch(f.get(name), `{"metadata":{"annotations":{%q:%s}}}`, pause, value)
			}
		}
		setPause(`"true"`)
		time.Sleep(time.Second) // The pause outlasts the timers.
		setPause("null")
		f.awaitPolled(time.Now(), names)
		f.join()
		f.awaitPolled(time.Now().Add(2*time.Second), names)
	})
}

func (f *fleet) awaitPolled(since time.Time, keys []string) {
	f.Helper()
	harness.Eventually(f, "every timer to fire again", func() error {
		polled := f.read("polled")
		lost := slices.DeleteFunc(slices.Clone(keys), func(key string) bool {
			return slices.ContainsFunc(polled, func(e entry) bool { return e.Key == key && e.At.After(since) })
		})
		return harness.Expect(len(lost) == 0, "these have not: %v", lost)
	})
}

// hasFollowers reconciles Secrets where their ConfigMap is. It stays in one that has the label "slow".
var hasFollowers = habit("followers", func(o *operator) error {
	b := ctrl.NewControllerManagedBy(o.Manager).For(&corev1.Secret{})
	return errors.Join(habits[plain](o), o.complete(b, &corev1.Secret{}, func(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
		var secret corev1.Secret
		err := o.GetClient().Get(ctx, request.NamespacedName, &secret)
		if apierrors.IsNotFound(err) {
			o.note("gone", request.Name, "")
		} else if secret.Labels["slow"] != "" {
			o.stubbornly(request.Name, func() {})
		}
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}, followsByLabel))
})

func TestAFollowersDeletionIsNeverMissed(t *testing.T) {
	// Each case keeps the root from being reconciled, and returns what ends that.
	for name, hold := range map[string]func(*fleet, *process, string) func(){
		"pause": func(f *fleet, _ *process, root string) func() {
			f.patch(f.get(root), `{"metadata":{"annotations":{%q:"true"}}}`, pause)
			f.awaitRest(root)
			return func() { f.patch(f.get(root), `{"metadata":{"annotations":{%q:null}}}`, pause) }
		},
		"handover": func(f *fleet, _ *process, root string) func() {
			if f.mode == envshard {
				f.join("--environment", "next")
			}
			slow := f.createFollower("slow", root)
			f.patch(slow, `{"metadata":{"labels":{"slow":"yes"}}}`)
			f.await(alive, "", "slow")
			f.patch(f.get(root), `{"metadata":{"annotations":{%q:"next"}}}`, route)
			f.awaitRest(root)
			return func() { f.note("proceed", "", "") }
		},
		"lapse": func(f *fleet, owner *process, _ string) func() {
			if f.mode != envshard {
				return func() {} // A leader exits instead.
			}
			heal := owner.Inject(cutLeases)
			owner.AwaitLog("The Lease has lapsed")
			return heal
		},
	} {
		run := quick
		if name == "lapse" {
			run = slow
		}
		t.Run(name, func(t *testing.T) {
			run(t, hasFollowers, func(f *fleet) {
				root := f.create(1, nil)[0]
				secret, owner := f.createFollower("follower", root), f.join()
				f.await(end, "", "follower")
				release := hold(f, owner, root)
				harness.Must(f, f.cluster.Client.Delete(f.Context(), secret))
				time.Sleep(time.Second) // The hold outlasts the event.
				release()
				f.await("gone", "", "follower")
				f.awaitQuiet()
				if n := len(f.read("gone")); n != 1 {
					f.Errorf("the deletion was reconciled %d times", n)
				}
			})
		})
	}
}

func TestAFollowerThatChangesHandsHasOneOwner(t *testing.T) {
	for name, move := range map[string]func(*fleet, *corev1.Secret){
		"another root": func(f *fleet, secret *corev1.Secret) { f.patch(secret, `{"metadata":{"labels":{"root":"object-1"}}}`) },
		"deleted root": func(f *fleet, _ *corev1.Secret) {
			harness.Must(f, f.cluster.Client.Delete(f.Context(), f.get("object-0")))
		},
	} {
		for _, cache := range []string{"full", "partitioned"} {
			t.Run(fmt.Sprint(name, " ", cache), func(t *testing.T) {
				slow(t, hasFollowers, func(f *fleet) {
					roots := f.create(2, nil)
					prod := f.join("--cache", cache)
					f.awaitServed(roots...)
					f.routeAway(roots[0])
					secret := f.createFollower("follower", roots[0])
					f.patch(secret, `{"metadata":{"labels":{"slow":"yes"}}}`)
					f.await(alive, "", "follower")
					move(f, secret)
					time.Sleep(2 * f.lease) // The reconcile outlasts any fixed wait.
					f.note("proceed", "", "")
					f.await(end, prod.name, "follower")
					f.expectOneOwner()
				})
			})
		}
	}
}
