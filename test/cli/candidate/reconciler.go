package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"sync"
	"sync/atomic"

	appsv1 "k8s.io/api/apps/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apiextensionsclient "k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset/typed/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	coreapply "k8s.io/client-go/applyconfigurations/core/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"envshard.dev/envshard/controller"
	"envshard.dev/envshard/internal/courier/api/v1alpha1"
)

type reconciler struct {
	client.Client
	// own is a client that the library knows nothing of.
	own        client.Client
	mgr        manager.Manager
	conflicted atomic.Bool
	outcomes   sync.Map
}

// A run is one reconcile. A step that fails ends it with a panic.
type run struct {
	*reconciler
	ctx   context.Context
	token *v1alpha1.Token
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}

func merge(patch string) client.Patch { return client.RawPatch(types.MergePatchType, []byte(patch)) }

func (r run) named(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: r.token.Namespace, Name: name}
}

func (r run) configMap(name string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: r.named(name)}
}

func get[T client.Object](r run, object T) T {
	must(r.Get(r.ctx, client.ObjectKeyFromObject(object), object))
	return object
}

func (r *reconciler) Reconcile(ctx context.Context, token *v1alpha1.Token) (reconcile.Result, error) {
	if !controller.IsShadow(context.Background()) {
		return reconcile.Result{}, errors.New("this is no shadow")
	}
	steps := map[string]func(run) error{
		"web": run.web, "chain": run.chain, "delete": run.deletions, "conflict": run.conflict,
		"expired": run.expire, "refused": run.refused, "secret": run.secret,
		"panic": func(run) error { panic("on purpose") },
	}
	if step := steps[token.Name]; step != nil {
		// These would fail on their own results, so a later reconcile only repeats the outcome.
		if slices.Contains([]string{"chain", "delete", "secret"}, token.Name) {
			once, _ := r.outcomes.LoadOrStore(token.Name, sync.OnceValue(func() error { return step(run{r, ctx, token}) }))
			return reconcile.Result{}, once.(func() error)()
		}
		return reconcile.Result{}, step(run{r, ctx, token})
	}
	return reconcile.Result{}, nil
}

func (r *reconciler) Finalize(ctx context.Context, token *v1alpha1.Token) (reconcile.Result, error) {
	return reconcile.Result{}, r.Delete(ctx, run{token: token}.configMap(token.Name))
}

func (r run) web() error {
	deployment := &appsv1.Deployment{ObjectMeta: r.named("web")}
	_, err := controllerutil.CreateOrUpdate(r.ctx, r, deployment, func() error {
		deployment.Spec.Replicas, deployment.Spec.Template.Spec.Containers[0].Image = new(int32(*replicas)), *image
		return nil
	})
	// None of these is a difference.
	must(r.Patch(r.ctx, r.token, merge(`{"metadata":{"finalizers":null,"labels":{"`+r.token.Namespace+`.envshard.dev/holder":null}}}`)))
	must(r.Create(r.ctx, &corev1.Event{ObjectMeta: r.named("event"), InvolvedObject: corev1.ObjectReference{Namespace: r.token.Namespace}}))
	must(r.Create(r.ctx, r.configMap("only-tried"), client.DryRunAll))
	must(client.IgnoreNotFound(r.Delete(r.ctx, r.configMap("absent"))))
	return err
}

// chain writes objects more than once, and each write depends on the one before.
func (r run) chain() error {
	made := r.configMap("made")
	made.Data = map[string]string{"first": "1"}
	must(r.Create(r.ctx, made))
	made = get(r, r.configMap("made"))
	made.Data["second"] = made.Data["first"] + "+1"
	must(r.Update(r.ctx, made))
	read := made.DeepCopy()
	delete(made.Data, "first")
	must(r.Patch(r.ctx, made, client.StrategicMergeFrom(read, client.MergeFromWithOptimisticLock{})))

	kept := r.configMap("kept")
	must(r.Patch(r.ctx, kept, merge(`{"data":{"a":"undone","b":"patched"}}`)))
	must(r.Patch(r.ctx, kept, client.RawPatch(types.JSONPatchType, []byte(`[{"op":"test","path":"/data/a","value":"undone"},{"op":"replace","path":"/data/a","value":"old"}]`))))
	kept = get(r, r.configMap("kept"))
	kept.Data["c"] = "after " + kept.Data["b"]
	must(r.Update(r.ctx, kept))
	must(r.Apply(r.ctx, coreapply.ConfigMap("kept", r.token.Namespace).WithData(map[string]string{"d": "applied"}), client.FieldOwner("candidate")))

	metadata := &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"}, ObjectMeta: r.named("kept")}
	must(r.Patch(r.ctx, metadata, merge(`{"metadata":{"labels":{"e":"labelled"}}}`)))
	if labels := get(r, metadata).Labels; labels["e"] == "" {
		return fmt.Errorf("read back the labels %v", labels)
	}
	must(r.SubResource("scale").Update(r.ctx, &appsv1.Deployment{ObjectMeta: r.named("web")},
		client.WithSubResourceBody(&autoscalingv1.Scale{ObjectMeta: r.named("web"), Spec: autoscalingv1.ScaleSpec{Replicas: 2}})))
	if replicas := *get(r, &appsv1.Deployment{ObjectMeta: r.named("web")}).Spec.Replicas; replicas != 2 {
		return fmt.Errorf("read back %d replicas", replicas)
	}

	debugged := &corev1.Pod{ObjectMeta: r.named("debugged")}
	must(r.Patch(r.ctx, debugged, merge(`{"metadata":{"labels":{"before":"yes"}}}`)))
	must(r.SubResource("ephemeralcontainers").Patch(r.ctx, debugged, merge(`{"spec":{"ephemeralContainers":[{"name":"shell","image":"shell"}]}}`)))
	must(r.Patch(r.ctx, debugged, merge(`{"metadata":{"labels":{"later":"yes"}}}`)))

	resized := &corev1.Pod{ObjectMeta: r.named("resized")}
	container := func(fields string) client.Patch {
		return client.RawPatch(types.StrategicMergePatchType, []byte(`{"spec":{"containers":[{"name":"web",`+fields+`}]}}`))
	}
	must(r.Patch(r.ctx, resized, container(`"image":"web:2"`)))
	must(r.SubResource("resize").Patch(r.ctx, resized, container(`"resources":{"requests":{"cpu":"2"}}`)))
	if image := resized.Spec.Containers[0].Image; image != "web:2" {
		return fmt.Errorf("the resize has left the image %s", image)
	}
	must(r.Patch(r.ctx, resized, container(`"image":"web:3"`)))

	// This client sends protobuf.
	group := r.token.Namespace + ".example.com"
	definitions := apiextensionsclient.NewForConfigOrDie(r.mgr.GetConfig()).CustomResourceDefinitions()
	_, err := definitions.Create(r.ctx, &apiextensionsv1.CustomResourceDefinition{
		ObjectMeta: metav1.ObjectMeta{Name: "gizmos." + group},
		Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group: group, Scope: apiextensionsv1.ClusterScoped, Names: apiextensionsv1.CustomResourceDefinitionNames{Kind: "Gizmo", Plural: "gizmos"},
			Versions: []apiextensionsv1.CustomResourceDefinitionVersion{{
				Name: "v1", Storage: true, Schema: &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{Type: "object"}},
			}},
		},
	}, metav1.CreateOptions{})
	must(err)

	must(r.Create(r.ctx, r.configMap("brief")))
	must(r.Delete(r.ctx, r.configMap("brief")))

	must(r.Status().Patch(r.ctx, r.token, merge(`{"status":{"observedGeneration":7}}`)))
	must(r.Patch(r.ctx, r.token, merge(`{"spec":{"suspend":true}}`)))
	return r.Status().Patch(r.ctx, r.token, merge(`{"status":{"expirationTimestamp":"2030-01-01T00:00:00Z"}}`))
}

func (r run) expire() error { return r.Delete(r.ctx, r.token) }

func (r run) deletions() error {
	doomed := get(r, r.configMap("doomed"))
	must(r.Delete(r.ctx, doomed, client.Preconditions{UID: &doomed.UID}))
	if err := r.Get(r.ctx, client.ObjectKeyFromObject(doomed), doomed); !apierrors.IsNotFound(err) {
		return fmt.Errorf("a deleted object was read back, with the error %w", err)
	}
	must(r.DeleteAllOf(r.ctx, &corev1.ConfigMap{}, client.InNamespace(r.token.Namespace), client.HasLabels{"batch"}))
	must(r.SubResource("eviction").Create(r.ctx, &corev1.Pod{ObjectMeta: r.named("evicted")}, &policyv1.Eviction{DeleteOptions: &metav1.DeleteOptions{}}))

	remade := r.configMap("remade")
	must(r.Delete(r.ctx, remade))
	remade.Data = map[string]string{"a": "new"}
	must(r.Create(r.ctx, remade))

	must(r.own.Delete(r.ctx, &v1alpha1.Token{ObjectMeta: r.named("bystander")}))
	return r.own.Create(r.ctx, &coordinationv1.Lease{ObjectMeta: r.named("lock")})
}

// conflict has a stale copy at its first try, as when production has just written.
func (r run) conflict() error {
	busy := get(r, r.configMap("busy"))
	if busy.Data["a"] = "new"; !r.conflicted.Swap(true) {
		must(r.Create(r.ctx, r.configMap("of-the-first-try")))
		busy.ResourceVersion = "1"
	}
	return r.Update(r.ctx, busy)
}

// refused goes on after each refusal.
func (r run) refused() error {
	invalid := r.configMap("invalid")
	invalid.Data = map[string]string{"no spaces": ""}
	_ = r.Create(r.ctx, invalid)
	token := &authenticationv1.TokenRequest{}
	if _ = r.SubResource("token").Create(r.ctx, &corev1.ServiceAccount{ObjectMeta: r.named("default")}, token); token.Status.Token != "" {
		return errors.New("it got a real token")
	}
	core, err := coreclient.NewForConfig(r.mgr.GetConfig())
	must(err)
	for _, subresource := range []string{"exec", "proxy"} {
		core.RESTClient().Get().Namespace(r.token.Namespace).Resource("pods").Name("absent").SubResource(subresource).Do(r.ctx)
	}
	return nil
}

// secret spreads values as a careless operator would. Each has "hush" in it, but for the PIN.
func (r run) secret() error {
	source, target := get(r, &corev1.Secret{ObjectMeta: r.named("source")}), get(r, &corev1.Secret{ObjectMeta: r.named("target")})
	target.StringData = map[string]string{"changed": "hush-new", "added": "hush-added"}
	target.Annotations[corev1.LastAppliedConfigAnnotation] = `{"stringData":{"other":"hush-applied"}}`
	must(r.Update(r.ctx, target))

	leak := r.configMap("leak")
	leak.Data = map[string]string{"url": "postgres://app:" + string(source.Data["password"]) + "@db", "note": r.token.Annotations["note"], "key": string(source.Data["key"])}
	leak.BinaryData = map[string][]byte{"password": source.Data["password"]}
	must(r.Create(r.ctx, leak))

	// The server quotes a label's value that it refuses.
	quoted := &corev1.Secret{ObjectMeta: r.named("quoted"), StringData: map[string]string{"a": "hush refused"}}
	quoted.Labels = map[string]string{"a": "hush refused"}
	_ = r.Create(r.ctx, quoted)

	log.Printf("%s %v %s", source.Data, source.Data, r.token.Annotations["note"])
	return fmt.Errorf("cannot log in with %q and the PIN %s: %s", source.Data["key"], source.Data["pin"], r.token.Annotations["note"])
}
