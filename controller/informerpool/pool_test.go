package informerpool

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic/fake"
	clienttesting "k8s.io/client-go/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/controller/internal/scope"
)

// These tests are of the pool's bookkeeping. What depends on the API server is
// tested against a real one, through courier. synctest fails a test that leaves
// a goroutine behind, so each also shows that its informers stopped.

var (
	configMapKind = corev1.SchemeGroupVersion.WithKind("ConfigMap")
	configMaps    = corev1.SchemeGroupVersion.WithResource("configmaps")
)

type fixture struct {
	*testing.T
	*Pool
	server *fake.FakeDynamicClient
}

func run(t *testing.T, test func(fixture)) {
	synctest.Test(t, func(t *testing.T) {
		scheme := runtime.NewScheme()
		metrics, err := newMetrics(nil)
		if err := errors.Join(err, corev1.AddToScheme(scheme)); err != nil {
			t.Fatal(err)
		}
		mapper := meta.NewDefaultRESTMapper(nil)
		mapper.Add(configMapKind, meta.RESTScopeNamespace)
		server := fake.NewSimpleDynamicClient(scheme)
		test(fixture{t, &Pool{
			client: server, mapper: mapper, scheme: scheme, metrics: metrics, ctx: context.Background(),
			informers: map[source]*informer{}, watches: map[*scope.Scope]map[Target]struct{}{},
		}, server})
	})
}

type user struct {
	scope.Scope
	ctx      context.Context
	enqueued atomic.Int64
}

func (f fixture) user() *user {
	u := &user{}
	u.Enqueue = func() { u.enqueued.Add(1) }
	u.ctx = context.WithValue(f.Context(), scope.Key{}, &u.Scope)
	f.Cleanup(u.End)
	return u
}

func (f fixture) watch(u *user, namespace, name string) client.Reader {
	f.Helper()
	reader, err := f.Watch(u.ctx, Target{configMapKind, namespace, name})
	if err != nil {
		f.Fatal(err)
	}
	return reader
}

func (f fixture) create(namespace, name string) {
	f.Helper()
	object := &unstructured.Unstructured{Object: map[string]any{"data": map[string]any{"k": "v"}}}
	object.SetGroupVersionKind(configMapKind)
	object.SetName(name)
	object.SetLabels(map[string]string{"name": name})
	if _, err := f.server.Resource(configMaps).Namespace(namespace).Create(f.Context(), object, metav1.CreateOptions{}); err != nil {
		f.Fatal(err)
	}
}

func (f fixture) expectEnqueued(u *user, want int64) {
	f.Helper()
	synctest.Wait()
	if got := u.enqueued.Swap(0); got != want {
		f.Errorf("enqueued %d times, want %d", got, want)
	}
}

func (f fixture) expectInformers(want int) {
	f.Helper()
	if got := len(f.informers); got != want {
		f.Errorf("%d informers, want %d", got, want)
	}
}

func TestSharesAnInformerAndStopsItWithItsLastUser(t *testing.T) {
	run(t, func(f fixture) {
		a, b := f.user(), f.user()
		f.watch(a, "ns", "x")
		f.watch(a, "ns", "x")
		f.watch(b, "ns", "y")
		if n := len(f.server.Actions()); n != 2 {
			f.Errorf("%d requests, want one list and one watch", n)
		}
		a.End()
		f.expectInformers(1)
		b.End()
		f.expectInformers(0)
		if _, err := f.Watch(b.ctx, Target{configMapKind, "ns", "y"}); err == nil || len(f.watches) != 0 {
			f.Errorf("a released object got error %v, and %d objects are remembered", err, len(f.watches))
		}
	})
}

func TestEnqueuesOnlyThoseWhoWatchTheObject(t *testing.T) {
	run(t, func(f fixture) {
		x, y, all := f.user(), f.user(), f.user()
		f.watch(x, "ns", "x")
		f.watch(y, "ns", "y")
		f.watch(all, "ns", "")
		f.create("ns", "x")
		f.create("elsewhere", "y")
		f.expectEnqueued(x, 1)
		f.expectEnqueued(y, 0)
		f.expectEnqueued(all, 1)
	})
}

func TestWatchReplacesEarlierTargets(t *testing.T) {
	run(t, func(f fixture) {
		u := f.user()
		f.watch(u, "old", "x")
		f.watch(u, "new", "x")
		f.expectInformers(1)
		f.create("old", "x")
		f.expectEnqueued(u, 0)
		if _, err := f.Watch(u.ctx); err != nil {
			f.Error(err)
		}
		f.expectInformers(0)
	})
}

func TestReaderServesCopiesOfTheTargetsAlone(t *testing.T) {
	run(t, func(f fixture) {
		for _, name := range []string{"c", "a", "b"} {
			f.create("ns", name)
		}
		u := f.user()
		reader := f.watch(u, "ns", "a")
		for range 2 {
			object := &unstructured.Unstructured{}
			object.SetGroupVersionKind(configMapKind)
			if err := reader.Get(u.ctx, client.ObjectKey{Namespace: "ns", Name: "a"}, object); err != nil || object.Object["data"] == nil {
				f.Errorf("got %v, %v", object, err)
			}
			delete(object.Object, "data")
		}
		if err := reader.Get(u.ctx, client.ObjectKey{Namespace: "ns", Name: "b"}, &corev1.ConfigMap{}); err == nil || apierrors.IsNotFound(err) {
			f.Errorf("reading what is not watched gave %v", err)
		}

		reader = f.watch(u, "", "")
		if err := reader.Get(u.ctx, client.ObjectKey{Namespace: "ns", Name: "absent"}, &corev1.ConfigMap{}); !apierrors.IsNotFound(err) {
			f.Errorf("reading what is absent gave %v", err)
		}
		for want, option := range map[string]client.ListOption{
			"avbvcv": client.InNamespace("ns"), "": client.InNamespace("other"), "bv": client.MatchingLabels{"name": "b"},
		} {
			var list corev1.ConfigMapList
			err := reader.List(u.ctx, &list, option)
			var got []string
			for _, item := range list.Items {
				got = append(got, item.Name, item.Data["k"])
			}
			if err != nil || strings.Join(got, "") != want {
				f.Errorf("listing with %v gave %q, %v", option, got, err)
			}
		}
	})
}

func TestGetIgnoresTheNamespaceOfAClusterScopedKind(t *testing.T) {
	run(t, func(f fixture) {
		kind := corev1.SchemeGroupVersion.WithKind("Node")
		f.mapper.(*meta.DefaultRESTMapper).Add(kind, meta.RESTScopeRoot)
		err := f.server.Tracker().Add(&unstructured.Unstructured{Object: map[string]any{"apiVersion": "v1", "kind": "Node", "metadata": map[string]any{"name": "x"}}})
		reader, watchErr := f.Watch(f.user().ctx, Target{Kind: kind, Name: "x"})
		if err := errors.Join(err, watchErr); err != nil {
			f.Fatal(err)
		}
		if err := reader.Get(f.Context(), client.ObjectKey{Namespace: "apps", Name: "x"}, &corev1.Node{}); err != nil {
			f.Error(err)
		}
	})
}

func TestAForbiddenWatchFailsAtOnceStaysQuietAndHeals(t *testing.T) {
	run(t, func(f fixture) {
		var granted atomic.Bool
		f.server.PrependWatchReactor("*", func(clienttesting.Action) (bool, watch.Interface, error) {
			return !granted.Load(), nil, apierrors.NewForbidden(configMaps.GroupResource(), "", errors.New("no role"))
		})
		u, start := f.user(), time.Now()
		if _, err := f.Watch(u.ctx, Target{Kind: configMapKind}); !apierrors.IsForbidden(err) || time.Since(start) != 0 {
			f.Errorf("got %v after %s", err, time.Since(start))
		}
		time.Sleep(time.Hour)
		f.expectEnqueued(u, 0)

		granted.Store(true)
		time.Sleep(2 * maxRetry)
		f.expectEnqueued(u, 1)
		f.watch(u, "", "")
	})
}

func TestAnOutageKeepsTheCacheAndItsEndReportsWhatChanged(t *testing.T) {
	run(t, func(f fixture) {
		var down atomic.Bool
		connection := watch.NewFake()
		f.server.PrependWatchReactor("*", func(clienttesting.Action) (bool, watch.Interface, error) {
			return !connection.IsStopped(), connection, nil
		})
		f.server.PrependReactor("list", "*", func(clienttesting.Action) (bool, runtime.Object, error) {
			return down.Load(), nil, errors.New("no route to host")
		})
		x, y := f.user(), f.user()
		f.watch(x, "ns", "x")
		f.watch(y, "ns", "y")
		down.Store(true)
		connection.Stop()
		time.Sleep(time.Minute)
		f.create("ns", "x")
		f.watch(x, "ns", "x")
		f.expectEnqueued(x, 0)

		down.Store(false)
		time.Sleep(2 * maxRetry)
		f.expectEnqueued(x, 1)
		f.expectEnqueued(y, 0)
	})
}

func TestASlowListHoldsAWorkerOnlyOnce(t *testing.T) {
	run(t, func(f fixture) {
		f.server.PrependReactor("list", "*", func(clienttesting.Action) (bool, runtime.Object, error) {
			time.Sleep(time.Minute)
			return false, nil, nil
		})
		u, start := f.user(), time.Now()
		for range 3 {
			if _, err := f.Watch(u.ctx, Target{Kind: configMapKind}); !errors.Is(err, errSyncing) || time.Since(start) != syncTimeout {
				f.Errorf("got %v after %s", err, time.Since(start))
			}
		}
		time.Sleep(time.Minute)
		f.expectEnqueued(u, 1)
		f.watch(u, "", "")
	})
}

func TestRefusesWhatItCannotWatch(t *testing.T) {
	run(t, func(f fixture) {
		if _, err := f.Watch(f.Context(), Target{Kind: configMapKind}); err == nil {
			f.Error("no error outside a reconcile")
		}
		if _, err := f.Watch(f.user().ctx, Target{}); err == nil {
			f.Error("no error without a kind")
		}
		if _, err := f.Watch(f.user().ctx, Target{Kind: schema.GroupVersionKind{Version: "v1", Kind: "Absent"}}); !meta.IsNoMatchError(err) {
			f.Errorf("an unknown kind gave %v", err)
		}
	})
}
