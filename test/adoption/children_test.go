package adoption

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	coreapply "k8s.io/client-go/applyconfigurations/core/v1"
	metaapply "k8s.io/client-go/applyconfigurations/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"envshard.dev/envshard/controller"
	"envshard.dev/envshard/internal/sandbox"
	"envshard.dev/envshard/test/internal/harness"
)

func TestServerSideApplyLeavesTheClaimAlone(t *testing.T) {
	o := newOperator(t)
	o.setup = func(mgr manager.Manager, _ string) error {
		c := client.WithFieldOwner(mgr.GetClient(), "operator")
		r := kept(mgr, func(ctx context.Context, object *corev1.ConfigMap) (reconcile.Result, error) {
			own := coreapply.ConfigMap(object.Name, object.Namespace).WithUID(object.UID)
			if object.DeletionTimestamp != nil {
				return reconcile.Result{}, c.Apply(ctx, own)
			}
			owner := metaapply.OwnerReference().WithAPIVersion("v1").WithKind("ConfigMap").WithName(object.Name).WithUID(object.UID).WithController(true)
			child := coreapply.Secret(object.Name, object.Namespace).WithOwnerReferences(owner).WithData(map[string][]byte{"value": []byte(object.Data["value"])})
			return reconcile.Result{}, errors.Join(c.Apply(ctx, own.WithFinalizers(handWritten)), c.Apply(ctx, child, client.ForceOwnership))
		})
		return controller.Complete(mgr, configMaps(mgr).Owns(&corev1.Secret{}), &corev1.ConfigMap{}, r, controller.Children(&corev1.Secret{}))
	}
	o.start("prod")
	o.start("laptop")
	object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: o.name, Name: "a"}}
	child := &corev1.Secret{ObjectMeta: object.ObjectMeta}
	awaitChild := func(value string) {
		harness.Eventually(t, "the child to have "+value, func() error {
			return errors.Join(exists(t, child)(), harness.Expect(string(child.Data["value"]) == value, "it has %q", child.Data))
		})
	}
	apply := func(route, value string) {
		manifest := coreapply.ConfigMap("a", o.name).WithAnnotations(map[string]string{o.keys.Route: route}).WithData(map[string]string{"value": value})
		harness.Must(t, cluster.Client.Apply(t.Context(), manifest, client.FieldOwner("gitops")))
		awaitChild(value)
		object = refresh(t, object)
		o.Await(object, route)
	}
	apply("prod", "one")
	apply("prod", "two")
	apply("laptop", "two")
	harness.Must(t, cluster.Client.Delete(t.Context(), child))
	awaitChild("two")

	live := refresh(t, object)
	if !strings.HasPrefix(live.Annotations[o.keys.Claim], "laptop/") || !slices.Equal(live.Finalizers, []string{handWritten}) {
		t.Errorf("the object has %v and %v", live.Annotations, live.Finalizers)
	}
	// The claim, and two for the handover: no apply made a repair necessary.
	cluster.ExpectWrites(t, sandbox.Filter{User: o.name, Resource: "configmaps", Succeeded: true, Where: func(r sandbox.Request) bool {
		return !strings.Contains(r.URI, "fieldManager=operator")
	}}, 3)
	harness.Must(t, cluster.Client.Delete(t.Context(), object))
	awaitGone(t, object)
}

func TestAHandoverChangesNoPodTemplate(t *testing.T) {
	o := newOperator(t)
	deployment := func(name string) *appsv1.Deployment {
		return &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: o.name, Name: name}}
	}
	o.setup = func(mgr manager.Manager, id string) error {
		deploy := func(ctx context.Context, object *corev1.ConfigMap, name string, inherit func(map[string]string) map[string]string) error {
			child, selector := deployment(name), labels.Set{"app": name}
			_, err := controllerutil.CreateOrUpdate(ctx, mgr.GetClient(), child, func() error {
				child.Spec.Selector = metav1.SetAsLabelSelector(selector)
				child.Spec.Template.Labels = labels.Merge(inherit(object.Labels), selector)
				child.Spec.Template.Annotations = inherit(object.Annotations)
				if len(child.Spec.Template.Spec.Containers) == 0 {
					child.Spec.Template.Spec.Containers = []corev1.Container{{Name: "app", Image: "app"}}
				}
				return controllerutil.SetControllerReference(object, child, mgr.GetScheme())
			})
			return err
		}
		r := kept(mgr, func(ctx context.Context, object *corev1.ConfigMap) (reconcile.Result, error) {
			err := errors.Join(
				deploy(ctx, object, "careful", controller.Inheritable),
				deploy(ctx, object, "naive", func(all map[string]string) map[string]string { return all }))
			if err == nil {
				o.note(object.Name, id)
			}
			return reconcile.Result{}, err
		})
		return controller.Complete(mgr, configMaps(mgr).Owns(&appsv1.Deployment{}), &corev1.ConfigMap{}, r, controller.Children(&appsv1.Deployment{}))
	}
	o.start("prod")
	o.start("laptop")
	object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
		Namespace: o.name, Name: "a", Labels: map[string]string{"team": "blue"}, Annotations: map[string]string{"note": "hello"},
	}}
	cluster.Create(t, object)
	awaitHolder := func(holder string) {
		harness.Eventually(t, "a reconcile in "+holder, func() error { return harness.Expect(o.last("a") == holder, "the last was in %q", o.last("a")) })
	}
	awaitHolder("prod")

	// This is what "kubectl apply" makes of a manifest with a new route.
	routed := object.DeepCopy()
	routed.Annotations[o.keys.Route], routed.Annotations[corev1.LastAppliedConfigAnnotation] = "laptop", `{"route":"laptop"}`
	harness.Must(t, cluster.Client.Patch(t.Context(), routed, client.MergeFrom(object)))
	awaitHolder("laptop")
	careful, naive := refresh(t, deployment("careful")), refresh(t, deployment("naive"))
	if template := careful.Spec.Template; careful.Generation != 1 || template.Labels["team"] != "blue" || template.Annotations["note"] != "hello" {
		t.Errorf("generation %d has %v and %v", careful.Generation, template.Labels, template.Annotations)
	}
	// It has kubectl's record, as it would under leader election.
	if template := naive.Spec.Template; len(template.Labels) != 2 || len(template.Annotations) != 2 {
		t.Errorf("the naive template has %v and %v", template.Labels, template.Annotations)
	}
}

func TestAChildThatIsAdoptedByAPatchGetsItsPartition(t *testing.T) {
	o := newOperator(t)
	o.shards.Cache = controller.PartitionedCache
	child := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: o.name, Name: "a"}}
	o.setup = func(mgr manager.Manager, _ string) error {
		// It never reads the child, which would label it too.
		r := kept(mgr, func(ctx context.Context, object *corev1.ConfigMap) (reconcile.Result, error) {
			adopted := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: object.Namespace, Name: object.Name}}
			if err := controllerutil.SetControllerReference(object, adopted, mgr.GetScheme()); err != nil {
				return reconcile.Result{}, err
			}
			return reconcile.Result{}, mgr.GetClient().Patch(ctx, adopted, client.Merge)
		})
		return controller.Complete(mgr, configMaps(mgr), &corev1.ConfigMap{}, r, controller.Children(&corev1.Secret{}))
	}
	cluster.Create(t, child)
	o.start("prod")
	object := o.create("a", nil)
	o.Await(object, "prod")
	harness.Eventually(t, "the child to be adopted", func() error {
		return errors.Join(exists(t, child)(), harness.Expect(metav1.IsControlledBy(child, object), "it is not"))
	})
	if got, want := child.Labels[o.keys.Partition], refresh(t, object).Labels[o.keys.Partition]; got == "" || got != want {
		t.Errorf("the child is in partition %q, and its parent in %q", got, want)
	}
}
