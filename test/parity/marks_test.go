package parity

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	toolscache "k8s.io/client-go/tools/cache"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"envshard.dev/envshard/test/internal/harness"
)

const (
	ourKeys = operatorName + ".envshard.dev/"
	route   = ourKeys + "environment"
	pause   = ourKeys + "paused"
	claim   = ourKeys + "claim"
)

// look notes which of the library's keys the operator's code can see on some path.
func (o *operator) look(path string, object metav1.Object) {
	keys := slices.Concat(slices.Collect(maps.Keys(object.GetLabels())), slices.Collect(maps.Keys(object.GetAnnotations())))
	o.note("looked", path, strings.Join(slices.DeleteFunc(keys, func(key string) bool { return !strings.HasPrefix(key, ourKeys) }), " "))
}

// copies puts its object's labels and annotations into a pod template and a selector.
var copies = habit("copies", func(o *operator) error {
	return o.complete(o.configMaps(), &corev1.ConfigMap{}, o.forConfigMaps(func(ctx context.Context, object *corev1.ConfigMap) (ctrl.Result, error) {
		meta := metav1.ObjectMeta{Namespace: object.Namespace, Name: object.Name}
		set, service := &appsv1.StatefulSet{ObjectMeta: meta}, &corev1.Service{ObjectMeta: meta}
		_, err := controllerutil.CreateOrUpdate(ctx, o.GetClient(), set, func() error {
			set.Spec.Selector = &metav1.LabelSelector{MatchLabels: map[string]string{"app": "db"}}
			set.Spec.Template.Labels, set.Spec.Template.Annotations = object.Labels, object.Annotations
			if set.Spec.Template.Spec.Containers == nil {
				set.Spec.Template.Spec.Containers = []corev1.Container{{Name: "db", Image: "db"}}
			}
			return nil
		})
		if err != nil {
			return ctrl.Result{}, err
		}
		_, err = controllerutil.CreateOrUpdate(ctx, o.GetClient(), service, func() error {
			service.Spec.ClusterIP, service.Spec.Selector = corev1.ClusterIPNone, object.Labels
			return nil
		})
		return ctrl.Result{}, err
	}))
})

// routeAway has a second environment serve objects. Leader election knows of no such thing.
func (f *fleet) routeAway(names ...string) {
	f.Helper()
	if f.mode != envshard {
		return
	}
	next := f.join("--environment", "next")
	for _, name := range names {
		f.patch(f.get(name), `{"metadata":{"annotations":{%q:"next"}}}`, route)
		f.await(served, next.name, name)
	}
}

func TestCopiedLabelsChangeNoChild(t *testing.T) {
	quick(t, copies, func(f *fleet) {
		labels := map[string]string{"app": "db"}
		f.cluster.Create(f, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: f.namespace, Name: "db", Labels: labels}})
		f.join()
		f.awaitServed("db")
		f.routeAway("db")
		set, service := read(f, "db", &appsv1.StatefulSet{}), read(f, "db", &corev1.Service{})
		if template := set.Spec.Template; set.Generation != 1 || !maps.Equal(template.Labels, labels) || len(template.Annotations) > 0 {
			f.Errorf("in generation %d the pod template has %v and %v", set.Generation, template.Labels, template.Annotations)
		}
		if !maps.Equal(service.Spec.Selector, labels) {
			f.Errorf("the Service selects %v", service.Spec.Selector)
		}
	})
}

var paths = []string{
	"predicate", "indexer", "cache", "list", "unstructured", "api reader", "clientset", "clientset list", "dynamic", "own informer", "store", "reply",
}

// looks reads its object in every way that the manager offers.
var looks = habit("looks", func(o *operator) error {
	clientset, resource := kubernetes.NewForConfigOrDie(o.GetConfig()), corev1.SchemeGroupVersion.WithResource("configmaps")
	own := informers.NewSharedInformerFactoryWithOptions(clientset, 0, informers.WithNamespace(o.namespace)).Core().V1().ConfigMaps().Informer()
	_, _ = own.AddEventHandler(toolscache.ResourceEventHandlerFuncs{UpdateFunc: func(_, item any) { o.look("own informer", item.(metav1.Object)) }})
	err := o.GetFieldIndexer().IndexField(context.Background(), &corev1.ConfigMap{}, "index", func(object client.Object) []string {
		o.look("indexer", object)
		return nil
	})
	if err != nil {
		return err
	}
	if err := o.Add(everywhere(own.RunWithContext)); err != nil {
		return err
	}
	b := o.configMaps().WithEventFilter(predicate.NewPredicateFuncs(func(object client.Object) bool {
		o.look("predicate", object)
		return true
	}))
	return o.complete(b, &corev1.ConfigMap{}, o.forConfigMaps(func(ctx context.Context, object *corev1.ConfigMap) (ctrl.Result, error) {
		key, live, list, plain := client.ObjectKeyFromObject(object), &corev1.ConfigMap{}, &corev1.ConfigMapList{}, &unstructured.Unstructured{}
		plain.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("ConfigMap"))
		typed, err1 := clientset.CoreV1().ConfigMaps(key.Namespace).Get(ctx, key.Name, metav1.GetOptions{})
		typedList, err2 := clientset.CoreV1().ConfigMaps(key.Namespace).List(ctx, metav1.ListOptions{})
		dynamicList, err3 := dynamic.NewForConfigOrDie(o.GetConfig()).Resource(resource).Namespace(key.Namespace).List(ctx, metav1.ListOptions{})
		informer, err4 := o.GetCache().GetInformer(ctx, &corev1.ConfigMap{})
		reply := object.DeepCopy()
		for _, err := range []error{
			err1, err2, err3, err4, o.GetAPIReader().Get(ctx, key, live), o.GetClient().List(ctx, list), o.GetCache().Get(ctx, key, plain, client.UnsafeDisableDeepCopy),
			o.GetClient().Patch(ctx, reply, client.RawPatch(types.MergePatchType, []byte("{}"))),
		} {
			if err != nil {
				return ctrl.Result{}, err
			}
		}
		for path, seen := range map[string]metav1.Object{
			"cache": object, "list": &list.Items[0], "unstructured": plain, "api reader": live, "clientset": typed, "clientset list": &typedList.Items[0],
			"dynamic": &dynamicList.Items[0], "reply": reply,
		} {
			o.look(path, seen)
		}
		// A cache for chosen namespaces has one informer for each, and so no store of its own.
		if shared, ok := informer.(toolscache.SharedIndexInformer); ok {
			o.look("store", shared.GetStore().List()[0].(metav1.Object))
		} else {
			o.note("looked", "store", "")
		}
		return ctrl.Result{}, nil
	}))
})

func TestNoPathShowsTheLibrarysKeys(t *testing.T) {
	quick(t, looks, func(f *fleet) {
		names := f.create(1, nil)
		f.join()
		f.awaitServed(names...)
		f.change(names...)
		f.awaitServed(names...)
		for _, path := range paths {
			f.await("looked", "", path)
		}
		seen := map[string]string{}
		for _, e := range f.read("looked") {
			if e.Text != "" {
				seen[e.Key] = e.Text
			}
		}
		if len(seen) > 0 {
			f.Errorf("these paths show them: %v", seen)
		}
	})
}

// ways are how a reconciler replaces the labels and annotations of its object.
var ways = map[string]func(*operator, *corev1.ConfigMap) error{
	"update": func(o *operator, object *corev1.ConfigMap) error { return o.GetClient().Update(context.TODO(), object) },
	"blind-update": func(o *operator, object *corev1.ConfigMap) error {
		object.ResourceVersion = ""
		return o.GetClient().Update(context.TODO(), object)
	},
	"clientset": func(o *operator, object *corev1.ConfigMap) error {
		_, err := kubernetes.NewForConfigOrDie(o.GetConfig()).CoreV1().ConfigMaps(o.namespace).Update(context.TODO(), object, metav1.UpdateOptions{})
		return err
	},
	"merge-patch": func(o *operator, object *corev1.ConfigMap) error {
		patch := fmt.Appendf(nil, `{"metadata":{"annotations":null,"labels":{"version":%q}}}`, object.Labels["version"])
		return o.GetClient().Patch(context.TODO(), object, client.RawPatch(types.MergePatchType, patch))
	},
	"json-patch": func(o *operator, object *corev1.ConfigMap) error {
		patch := fmt.Appendf(nil, `[{"op":"add","path":"/metadata/annotations","value":{}},{"op":"add","path":"/metadata/labels","value":{"version":%q}}]`, object.Labels["version"])
		return o.GetClient().Patch(context.TODO(), object, client.RawPatch(types.JSONPatchType, patch))
	},
	// This one passes nothing of the manager's. It writes twice, which conflicts if anybody writes in between.
	"own-client": func(o *operator, object *corev1.ConfigMap) error {
		updated, err := o.clientset.CoreV1().ConfigMaps(o.namespace).Update(context.TODO(), object, metav1.UpdateOptions{})
		if err == nil {
			time.Sleep(200 * time.Millisecond)
			_, err = o.clientset.CoreV1().ConfigMaps(o.namespace).Update(context.TODO(), updated, metav1.UpdateOptions{})
		}
		return err
	},
}

// writesBack writes its object in every reconcile, in the way that the object's name says.
var writesBack = habit("writes-back", func(o *operator) error {
	return o.complete(o.configMaps(), &corev1.ConfigMap{}, o.forConfigMaps(func(_ context.Context, object *corev1.ConfigMap) (ctrl.Result, error) {
		object.Labels = map[string]string{"version": object.Data["version"]}
		return ctrl.Result{}, ways[object.Name](o, object)
	}))
})

func TestWritingAnObjectBackLosesNoRoute(t *testing.T) {
	quick(t, writesBack, func(f *fleet) {
		names := slices.Sorted(maps.Keys(ways))
		for _, name := range names {
			f.cluster.Create(f, &corev1.ConfigMap{ObjectMeta: f.meta(name)})
		}
		prod := f.join()
		f.awaitServed(names...)
		f.routeAway(names...)
		routed := time.Now()
		// More changes than the library would repair in a war.
		for range 6 {
			f.change(names...)
			f.awaitServed(names...)
		}
		f.awaitRest(names...)
		f.expectOneOwner()
		if f.mode != envshard {
			return
		}
		for _, name := range names {
			if a := f.get(name).Annotations; a[route] != "next" || !strings.HasPrefix(a[claim], "next/") {
				f.Errorf("%s is left with %v", name, a)
			}
		}
		for _, e := range f.read(begin) {
			if e.Process == prod.name && e.At.After(routed) {
				f.Errorf("%s went back to prod", e.Key)
			}
		}
	})
}

// awaitRest waits until ConfigMaps have stayed as they are for a second, which they never do in a write war.
func (f *fleet) awaitRest(names ...string) {
	f.Helper()
	last, since := []string(nil), time.Now()
	harness.Eventually(f, "the writes to end", func() error {
		var now []string
		for _, name := range names {
			object := f.get(name)
			if now = append(now, object.ResourceVersion); f.mode == envshard && object.Annotations[claim] == "" {
				since = time.Now()
			}
		}
		if !slices.Equal(now, last) {
			last, since = now, time.Now()
		}
		return harness.Expect(time.Since(since) > time.Second, "they go on")
	})
}

func TestAnUpdateFromElsewhereEndsNoPause(t *testing.T) {
	quick(t, plain, func(f *fleet) {
		if f.mode != envshard {
			f.Skip("leader election has no pause")
		}
		name := f.create(1, nil)[0]
		f.join()
		f.awaitServed(name)
		f.patch(f.get(name), `{"metadata":{"annotations":{%q:"a migration"}}}`, pause)
		f.awaitRest(name)
		harness.Must(f, f.cluster.Client.Update(f.Context(), &corev1.ConfigMap{ObjectMeta: f.meta(name), Data: map[string]string{"version": "9"}}))
		f.awaitRest(name)
		if f.version = 9; f.get(name).Annotations[pause] != "a migration" || len(f.unserved(name)) == 0 {
			f.Errorf("the pause has ended: %v", f.get(name).Annotations)
		}
	})
}

// shrugs takes a conflict for success, since the write that caused it will bring another reconcile.
var shrugs = habit("shrugs", func(o *operator) error {
	return o.complete(o.configMaps(), &corev1.ConfigMap{}, o.forConfigMaps(func(ctx context.Context, object *corev1.ConfigMap) (ctrl.Result, error) {
		o.note("read", object.Name, "")
		blockUntil(func() bool { return len(o.read("proceed")) > 0 })
		object.Data = map[string]string{"done": "yes"}
		_ = o.GetClient().Update(ctx, object)
		return ctrl.Result{}, nil
	}))
})

// blockUntil blocks the operator's code until the test has done something.
func blockUntil(done func() bool) {
	for !done() {
		time.Sleep(20 * time.Millisecond)
	}
}

func TestAConflictWithARouteBringsAnotherReconcile(t *testing.T) {
	quick(t, shrugs, func(f *fleet) {
		name := f.create(1, nil)[0]
		f.join()
		f.await("read", "", name)
		f.patch(f.get(name), `{"metadata":{"annotations":{%q:"prod"}}}`, route)
		f.note("proceed", "", "")
		harness.Eventually(f, "the update", func() error { return harness.Expect(f.get(name).Data["done"] == "yes", "it has not come") })
	})
}

const ownFinalizer = "example.com/cleanup"

// finalizes manages a finalizer in its own code.
var finalizes = habit("finalizes", func(o *operator) error {
	return o.complete(o.configMaps(), &corev1.ConfigMap{}, o.forConfigMaps(func(ctx context.Context, object *corev1.ConfigMap) (ctrl.Result, error) {
		if object.DeletionTimestamp != nil {
			o.note("cleaned", object.Name, "")
			controllerutil.RemoveFinalizer(object, ownFinalizer)
			return ctrl.Result{}, o.GetClient().Update(ctx, object)
		}
		return ctrl.Result{}, nil
	}))
})

func TestAFinalizerOfTheOperatorsOwnStays(t *testing.T) {
	quick(t, finalizes, func(f *fleet) {
		object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: f.namespace, Name: "a", Finalizers: []string{ownFinalizer}}}
		f.cluster.Create(f, object)
		f.join("--finalizer", ownFinalizer)
		f.awaitServed("a")
		if finalizers := f.get("a").Finalizers; len(finalizers) != 1 {
			f.Fatalf("it has the finalizers %v", finalizers)
		}
		harness.Must(f, f.cluster.Client.Delete(f.Context(), object))
		f.await("cleaned", "", "a")
	})
}

// deployments reconciles ReplicaSets, and then Deployments.
var deployments = habit("deployments", func(o *operator) error {
	for _, kind := range []client.Object{&appsv1.ReplicaSet{}, &appsv1.Deployment{}} {
		err := o.complete(ctrl.NewControllerManagedBy(o.Manager).For(kind), kind, func(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
			object := kind.DeepCopyObject().(client.Object)
			err := o.GetClient().Get(ctx, request.NamespacedName, object)
			o.note(served, request.Name, object.GetLabels()["version"])
			return ctrl.Result{}, client.IgnoreNotFound(err)
		})
		if err != nil {
			return err
		}
	}
	return nil
})

func TestARouteThatKubernetesCopiedDecidesNothing(t *testing.T) {
	quick(t, deployments, func(f *fleet) {
		labels := map[string]string{"app": "web"}
		selector, template := &metav1.LabelSelector{MatchLabels: labels}, corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "web", Image: "web"}}},
		}
		deployment := &appsv1.Deployment{ObjectMeta: f.meta("web"), Spec: appsv1.DeploymentSpec{Selector: selector, Template: template}}
		f.cluster.Create(f, deployment)
		// The Deployment controller copies annotations to a ReplicaSet, and never removes one.
		set := &appsv1.ReplicaSet{ObjectMeta: f.meta("web-1"), Spec: appsv1.ReplicaSetSpec{Selector: selector, Template: template}}
		set.Annotations, set.Labels = map[string]string{route: "laptop"}, map[string]string{"version": "0"}
		harness.Must(f, controllerutil.SetControllerReference(deployment, set, f.cluster.Scheme))
		f.cluster.Create(f, set)
		f.join()
		f.awaitServed("web-1")
	})
}
