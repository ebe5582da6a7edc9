package ownership

import (
	"context"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"envshard.dev/envshard/controller"
	"envshard.dev/envshard/test/internal/harness"
)

// The slash needs escaping in a JSON pointer.
const watched = "example.com/watched"

func filtered(p *plan) {
	p.manager.Cache.DefaultLabelSelector = labels.SelectorFromSet(labels.Set{watched: "yes"})
}

func restoring(p *plan) { p.complete = append(p.complete, controller.RestoreLabels()) }

func (o *operator) createWatched(name string) client.Object {
	object := o.draft(name, "")
	object.SetLabels(map[string]string{watched: "yes"})
	cluster.Create(o.t, object)
	o.await(reconciled, "prod", object)
	return object
}

func (o *operator) unwatch(object client.Object) {
	harness.Must(o.t, o.merge(object, "labels", map[string]*string{watched: nil}))
}

func (o *operator) awaitWatched(object client.Object) {
	o.t.Helper()
	harness.Eventually(o.t, "the label is back", func() error { return harness.Expect(o.get(object).GetLabels()[watched] == "yes", "it is not") })
	o.awaitEvent(object, "LabelRestored", watched)
}

func TestAnObjectThatLeavesTheFilterIsReleased(t *testing.T) {
	o := newOperator(t, filtered)
	o.start("prod")
	object := o.createWatched("w")
	writes := o.writes()
	o.unwatch(object)
	o.awaitState(object, "")
	o.awaitEvent(object, "LeftFilter")
	cluster.ExpectWrites(t, writes, 1)
	o.expectCalls(released, 1, object)
	o.expectCalls(finalized, 0, object)
	o.expectCalls(deleted, 0, object)

	harness.Must(t, o.merge(object, "labels", map[string]string{watched: "yes"}))
	o.awaitState(object, "prod", o.keys.Finalizer)
}

func TestAnObjectThatLeavesTheFilterIsRestored(t *testing.T) {
	o := newOperator(t, filtered, restoring)
	o.start("prod")
	object := o.createWatched("w")
	o.unwatch(object)
	o.awaitWatched(object)
	o.awaitState(object, "prod", o.keys.Finalizer)
	for _, h := range []hook{finalized, deleted, released} {
		o.expectCalls(h, 0, object)
	}
	o.delete(object)
	o.awaitGone(object)
	o.expectCalls(finalized, 1, object)
}

func TestAKeptReconcilerNeverSeesALeavingObjectAsNotFound(t *testing.T) {
	var k kept
	o := newOperator(t, filtered, k.setup)
	o.start("prod")
	objects := []client.Object{o.createWatched("a"), o.createWatched("b"), o.createWatched("c")}
	for _, object := range objects {
		o.unwatch(object)
		o.awaitState(object, "")
	}
	if told := k.told(); len(told) > 0 {
		t.Errorf("G6: %v saw an object as not found", told)
	}
}

func TestAnObjectThatLeavesAFieldFilterIsReleased(t *testing.T) {
	o := newOperator(t, restoring, func(p *plan) {
		p.manager.Cache.DefaultFieldSelector = fields.OneTermEqualSelector("spec.unschedulable", "false")
	})
	o.example, o.resource = &corev1.Node{}, "nodes"
	o.start("prod")
	node := o.create(o.name, "")
	o.await(reconciled, "prod", node)
	cordoned := o.get(node).(*corev1.Node)
	cordoned.Spec.Unschedulable = true
	harness.Must(t, cluster.Client.Update(t.Context(), cordoned))
	o.awaitState(node, "")
	o.expectCalls(finalized, 0, node)
}

func TestObjectsThatLeftWhileNobodyRanAreFound(t *testing.T) {
	for name, c := range map[string]struct {
		setups   []setup
		cleanups int
	}{"released": {nil, 0}, "restored": {[]setup{restoring}, 1}} {
		t.Run(name, func(t *testing.T) {
			o := newOperator(t, append(c.setups, filtered)...)
			before := o.start("prod-1")
			claimed, bare := o.createWatched("claimed"), o.createWatched("bare")
			before.stop()
			o.unwatch(claimed)
			// This one keeps nothing of ours but the finalizer.
			harness.Must(t, o.merge(bare, "labels", nil))
			harness.Must(t, o.merge(bare, "annotations", nil))
			o.delete(claimed, bare)
			o.start("prod-2")
			o.awaitGone(claimed, bare)
			o.expectCalls(finalized, c.cleanups, claimed, bare)
		})
	}
}

func TestAChildThatLeavesTheFilterIsRestored(t *testing.T) {
	o := newOperator(t, filtered, func(p *plan) {
		p.complete = append(p.complete, controller.Children(&corev1.Secret{}))
		p.build = func(in *instance, b *builder.Builder) reconcile.Reconciler {
			b.Owns(&corev1.Secret{})
			return controller.Lifecycle(parent{plain{in}})
		}
	})
	before := o.start("prod-1")
	object := o.createWatched("w")
	child := o.get(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: o.namespace, Name: "w"}})
	o.unwatch(child)
	o.awaitWatched(child)

	before.stop()
	o.unwatch(child)
	o.start("prod-2")
	o.await(reconciled, "prod-2", object)
	o.awaitWatched(child)
	creates := o.writes()
	creates.Resource, creates.Verb, creates.Since = "secrets", "create", object.GetCreationTimestamp().Time
	cluster.ExpectWrites(t, creates, 1)
}

func TestMoreChildrenThanOneBurstOfRepairsAreRestored(t *testing.T) {
	o := newOperator(t, filtered, func(p *plan) { p.complete = append(p.complete, controller.Children(&corev1.Secret{})) })
	prod := o.start("prod")
	object := o.createWatched("w")
	var children []client.Object
	for _, name := range []string{"a", "b", "c", "d", "e"} {
		child := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{
			Namespace: o.namespace, Name: name, Labels: map[string]string{watched: "yes"},
			OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(object, object.GetObjectKind().GroupVersionKind())},
		}}
		cluster.Create(t, child)
		children = append(children, child)
	}
	harness.Eventually(t, "the children are cached", func() error {
		var list corev1.SecretList
		harness.Must(t, prod.client.List(t.Context(), &list))
		return harness.Expect(len(list.Items) == len(children), "%d are", len(list.Items))
	})
	for _, child := range children {
		o.unwatch(child)
	}
	for _, child := range children {
		o.awaitWatched(child)
	}
}

func TestATransformThatDropsAnAnnotationCannotPreventAClaim(t *testing.T) {
	o := newOperator(t, func(p *plan) {
		p.manager.Cache.DefaultTransform = func(item any) (any, error) {
			object := item.(client.Object)
			annotations := object.GetAnnotations()
			delete(annotations, "bulky")
			object.SetAnnotations(annotations)
			return object, nil
		}
	})
	o.start("prod")
	object := o.draft("w", "")
	object.SetAnnotations(map[string]string{"bulky": "text"})
	cluster.Create(t, object)
	o.await(reconciled, "prod", object)
	if o.get(object).GetAnnotations()["bulky"] != "text" {
		t.Error("the claim took the annotation off")
	}
}

// parent makes a Secret for its object, if it finds none.
type parent struct{ plain }

func (p parent) Reconcile(ctx context.Context, object client.Object) (reconcile.Result, error) {
	child := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{
		Namespace: object.GetNamespace(), Name: object.GetName(), Labels: map[string]string{watched: "yes"},
		OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(object, object.GetObjectKind().GroupVersionKind())},
	}}
	err := p.in.client.Get(ctx, client.ObjectKeyFromObject(child), &corev1.Secret{})
	if apierrors.IsNotFound(err) {
		err = p.in.client.Create(ctx, child)
	}
	if err != nil {
		return reconcile.Result{}, err
	}
	return p.plain.Reconcile(ctx, object)
}
