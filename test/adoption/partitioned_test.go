package adoption

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"envshard.dev/envshard/controller"
	"envshard.dev/envshard/test/internal/harness"
)

func TestPackedFollowersAreWholeInEveryReadAndEvent(t *testing.T) {
	o := newOperator(t)
	o.shards.Cache = controller.PartitionedCache
	// Only a cache of all namespaces gives out its informers' stores.
	o.manager.Cache = cache.Options{DefaultLabelSelector: labels.SelectorFromSet(labels.Set{"test": o.name})}
	image := func(pod client.Object) []string { return []string{pod.(*corev1.Pod).Spec.Containers[0].Image} }
	var mgr manager.Manager
	o.setup = func(m manager.Manager, id string) error {
		mgr = m
		parents := configMaps(mgr).Owns(&corev1.Pod{}).WithEventFilter(predicate.Funcs{
			UpdateFunc: func(e event.UpdateEvent) bool {
				if _, isPod := e.ObjectNew.(*corev1.Pod); isPod && e.ObjectNew.GetGeneration() > e.ObjectOld.GetGeneration() {
					o.note("events", fmt.Sprint(image(e.ObjectOld), image(e.ObjectNew)))
				}
				return true
			},
			DeleteFunc: func(e event.DeleteEvent) bool {
				if _, isPod := e.Object.(*corev1.Pod); isPod {
					o.note("events", fmt.Sprint("gone ", image(e.Object)))
				}
				return true
			},
		})
		return errors.Join(mgr.GetFieldIndexer().IndexField(t.Context(), &corev1.Pod{}, "image", image),
			controller.Complete(mgr, parents, &corev1.ConfigMap{}, kept(mgr, idle)),
			o.notingKind(mgr, id, &corev1.Pod{}, controller.Follows(&corev1.ConfigMap{}, nil)))
	}
	named := func(name string) metav1.ObjectMeta {
		return metav1.ObjectMeta{Namespace: o.name, Name: name, Labels: map[string]string{"test": o.name, "name": name}}
	}
	parent := &corev1.ConfigMap{ObjectMeta: named("parent")}
	cluster.Create(t, parent, &corev1.ServiceAccount{ObjectMeta: named("account")})
	// There are more than are kept unpacked.
	var pods []*corev1.Pod
	for i := range 80 {
		name := fmt.Sprint("pod-", i)
		pod := &corev1.Pod{ObjectMeta: named(name), Spec: corev1.PodSpec{ServiceAccountName: "account", Containers: []corev1.Container{{Name: "main", Image: name}}}}
		harness.Must(t, controllerutil.SetControllerReference(parent, pod, cluster.Scheme))
		cluster.Create(t, pod)
		pods = append(pods, pod)
	}
	o.start("prod")
	for _, pod := range pods {
		o.awaitNotes(pod.Name, "prod")
	}

	pod := pods[0]
	expect := func(how string, got ...corev1.Pod) {
		t.Helper()
		if len(got) != 1 || !reflect.DeepEqual(got[0].Spec, pod.Spec) || !reflect.DeepEqual(got[0].ObjectMeta, pod.ObjectMeta) {
			t.Errorf("%s gives %v, want %v", how, got, pod)
		}
	}
	informer, err := mgr.GetCache().GetInformer(t.Context(), &corev1.Pod{})
	harness.Must(t, err)
	store := informer.(toolscache.SharedIndexInformer).GetIndexer()
	harness.Must(t, store.AddIndexers(toolscache.Indexers{"own": func(item any) ([]string, error) { return image(item.(*corev1.Pod)), nil }}))
	items, err := store.ByIndex("own", pod.Name)
	harness.Must(t, err)
	expect("the store", *items[0].(*corev1.Pod))
	// Only the latest few are kept unpacked.
	if first, second := store.List(), store.List(); !slices.ContainsFunc(first, func(item any) bool { return !slices.Contains(second, item) }) {
		t.Error("no Pod is packed")
	}
	for _, copies := range []client.UnsafeDisableDeepCopyOption{false, true} {
		var got corev1.Pod
		harness.Must(t, mgr.GetClient().Get(t.Context(), client.ObjectKeyFromObject(pod), &got, copies))
		expect("Get", got)
		for _, by := range []client.ListOption{client.MatchingFields{"image": pod.Name}, client.MatchingLabels{"name": pod.Name}} {
			var list corev1.PodList
			harness.Must(t, mgr.GetClient().List(t.Context(), &list, by, copies))
			expect(fmt.Sprint("List by ", by), list.Items...)
		}
	}

	pod.Spec.Containers[0].Image = "next"
	harness.Must(t, errors.Join(cluster.Client.Update(t.Context(), pod), cluster.Client.Delete(t.Context(), pod)))
	o.awaitNotes("gone/"+pod.Name, "prod")
	harness.Eventually(t, "the events", func() error {
		events := o.noted("events")
		return harness.Expect(len(events) > 1 && events[0] == "[pod-0] [next]" && o.last("events") == "gone [next]", "they are %q", events)
	})
}

func TestAnEventReachesItsNamesakeInAnotherNamespace(t *testing.T) {
	o, elsewhere := newOperator(t), cluster.Namespace(t)
	o.shards.Cache, o.manager.Cache.DefaultNamespaces[elsewhere] = controller.PartitionedCache, cache.Config{}
	o.setup = func(mgr manager.Manager, _ string) error {
		copies := configMaps(mgr).Watches(&corev1.ConfigMap{}, handler.EnqueueRequestsFromMapFunc(func(_ context.Context, original client.Object) []reconcile.Request {
			return []reconcile.Request{{NamespacedName: client.ObjectKey{Namespace: elsewhere, Name: original.GetName()}}}
		}))
		return controller.Complete(mgr, copies, &corev1.ConfigMap{}, kept(mgr, func(ctx context.Context, object *corev1.ConfigMap) (reconcile.Result, error) {
			var original corev1.ConfigMap
			err := mgr.GetAPIReader().Get(ctx, client.ObjectKey{Namespace: o.name, Name: object.Name}, &original)
			if err == nil && object.Namespace == elsewhere {
				o.note(object.Name, original.Data["text"])
			}
			return reconcile.Result{}, client.IgnoreNotFound(err)
		}))
	}
	o.start("prod-1")
	o.start("prod-2")
	originals := o.createMany(20)
	for _, original := range originals {
		cluster.Create(t, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: elsewhere, Name: original.Name}})
		o.awaitNotes(original.Name, "")
	}
	for _, original := range originals {
		harness.Must(t, cluster.Client.Patch(t.Context(), original, mergePatch(`{"data":{"text":"new"}}`)))
	}
	for _, original := range originals {
		o.awaitNotes(original.Name, "", "new")
	}
}
