package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	appsapply "k8s.io/client-go/applyconfigurations/apps/v1"
	coreapply "k8s.io/client-go/applyconfigurations/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"envshard.dev/envshard/controller"
	"envshard.dev/envshard/internal/courier/api/v1alpha1"
)

// A stepper takes one step in each reconcile, as most operators do. It can run for real too.
type stepper struct{ *reconciler }

func addStepper(mgr manager.Manager, own client.Client) error {
	byType := func(o client.Object) []string { return []string{string(o.(*corev1.Secret).Type)} }
	// As many do, it looks in every namespace for the objects that use a Secret.
	users := handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, _ client.Object) []reconcile.Request {
		log.Print("the handler's list gave ", mgr.GetClient().List(ctx, &v1alpha1.TokenList{}))
		return nil
	})
	tokens := ctrl.NewControllerManagedBy(mgr).For(&v1alpha1.Token{}).Watches(&corev1.Secret{}, users)
	return errors.Join(
		mgr.GetFieldIndexer().IndexField(context.Background(), &corev1.Secret{}, "byType", byType),
		controller.Complete(mgr, tokens, &v1alpha1.Token{}, stepper{&reconciler{Client: mgr.GetClient(), own: own, mgr: mgr}}),
	)
}

// plans has the steps for each Token's name.
var plans = map[string][]func(run){
	"database": {
		run.addFinalizer, setPhase("Provisioning"), run.createSecret, run.countSecrets,
		run.createWorkloads, run.updateWorkloads, run.deleteOld, run.createOldAgain,
		applyWeb(0, "web:1"), applyWeb(1, "web:2"), run.createTenant, applyNew(80), applyNew(443), setPhase("Done"),
	},
	"immutable": {func(r run) {
		job := get(r, r.job("migrate", ""))
		job.Spec.Template.Spec.Containers[0].Image = "migrate:2"
		must(r.Update(r.ctx, job))
	}},
	"port-taken": {func(r run) {
		service := r.service("second")
		service.Spec.Type, service.Spec.Ports = corev1.ServiceTypeNodePort, get(r, r.service("edge")).Spec.Ports
		must(r.Create(r.ctx, service))
	}},
	"no-namespace": {func(r run) {
		must(r.Create(r.ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: r.token.Namespace + "-absent", Name: "a"}}))
	}},
	"elsewhere": {func(r run) {
		must(client.IgnoreNotFound(r.Get(r.ctx, client.ObjectKey{Namespace: "kube-public", Name: "settings"}, &corev1.ConfigMap{})))
	}},
	"everywhere": {func(r run) { must(r.List(r.ctx, &corev1.ConfigMapList{})) }},
}

func (s stepper) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	r := run{s.reconciler, ctx, &v1alpha1.Token{}}
	// A live read, so that a real run takes no step twice.
	if err := s.mgr.GetAPIReader().Get(ctx, request.NamespacedName, r.token); err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	if cached := get(r, r.token.DeepCopy()); strings.Contains(fmt.Sprint(cached.Labels, cached.Annotations), "envshard.dev/") {
		return reconcile.Result{}, errors.New("the cache shows the library's labels or annotations")
	}
	done, _ := strconv.Atoi(r.token.Annotations["steps"])
	count := merge(fmt.Sprintf(`{"metadata":{"annotations":{"steps":"%d"}}}`, done+1))
	switch plan := plans[request.Name]; {
	case request.Name == "endless", request.Name == "own-client" && done < 3:
		return reconcile.Result{}, map[string]client.Client{"endless": s.Client, "own-client": s.own}[request.Name].Patch(ctx, r.token, count)
	case done >= len(plan):
		return reconcile.Result{}, nil
	default:
		plan[done](r)
		return reconcile.Result{}, s.Patch(ctx, r.token, count)
	}
}

func (r run) addFinalizer() {
	controllerutil.AddFinalizer(r.token, "example.com/database")
	must(r.Update(r.ctx, r.token))
}

func setPhase(phase string) func(run) {
	return func(r run) {
		meta.SetStatusCondition(&r.token.Status.Conditions, metav1.Condition{Type: "Phase", Status: metav1.ConditionTrue, Reason: phase})
		must(r.Status().Update(r.ctx, r.token))
	}
}

func (r run) createSecret() {
	secret := &corev1.Secret{ObjectMeta: r.named("login"), Type: "example.com/login", StringData: map[string]string{"username": "postgres", "password": "hush-password"}}
	secret.Labels = map[string]string{"app": "database"}
	must(r.Create(r.ctx, secret))
	must(r.Delete(r.ctx, &corev1.Secret{ObjectMeta: r.named("old-login")}))
}

// countSecrets fails until each way to list has the new Secret and not the old one.
func (r run) countSecrets() {
	live := r.mgr.GetAPIReader()
	for _, way := range []struct {
		client.Reader
		client.ListOption
	}{
		{r, client.MatchingLabels{"app": "database"}}, {r, client.MatchingFields{"byType": "example.com/login"}},
		{live, client.MatchingLabels{"app": "database"}}, {r.own, client.MatchingFields{"type": "example.com/login"}},
	} {
		var secrets corev1.SecretList
		must(way.List(r.ctx, &secrets, client.InNamespace(r.token.Namespace), way.ListOption))
		if len(secrets.Items) != 1 || secrets.Items[0].Name != "login" {
			panic(fmt.Sprintf("a list with %v has %d Secrets, or the old one", way.ListOption, len(secrets.Items)))
		}
	}
}

func (r run) service(name string) *corev1.Service {
	return &corev1.Service{ObjectMeta: r.named(name), Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Name: "sql", Port: 5432}}}}
}

func pod(image string) corev1.PodSpec {
	return corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: image}}}
}

func (r run) job(name, image string) *batchv1.Job {
	job := &batchv1.Job{ObjectMeta: r.named(name)}
	job.Spec.Template.Spec = pod(image)
	job.Spec.Template.Spec.RestartPolicy = corev1.RestartPolicyNever
	return job
}

func (r run) createWorkloads() {
	app := map[string]string{"app": "database"}
	must(r.Create(r.ctx, r.service("database")))
	must(r.Create(r.ctx, r.job("backup", "backup:1")))
	must(r.Create(r.ctx, &appsv1.Deployment{ObjectMeta: r.named("database"), Spec: appsv1.DeploymentSpec{
		Selector: &metav1.LabelSelector{MatchLabels: app},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: app}, Spec: pod("postgres:16")},
	}}))
}

func (r run) updateWorkloads() {
	service := get(r, r.service("database"))
	service.Spec.Ports = append(service.Spec.Ports, corev1.ServicePort{Name: "metrics", Port: 9187})
	must(r.Update(r.ctx, service))

	job := get(r, r.job("backup", ""))
	job.Spec.Parallelism = new(int32(2))
	must(r.Update(r.ctx, job))

	deployment := get(r, &appsv1.Deployment{ObjectMeta: r.named("database")})
	read := deployment.DeepCopy()
	deployment.Spec.Template.Spec.Containers[0].Image = "postgres:17"
	must(r.Patch(r.ctx, deployment, client.StrategicMergeFrom(read)))
	must(r.Patch(r.ctx, r.token, merge(fmt.Sprintf(`{"metadata":{"annotations":{"generation":"%d"}}}`, deployment.Generation))))
}

// deleteOld notes the Service's addresses, which its successor is to have.
func (r run) deleteOld() {
	edge := get(r, r.service("edge"))
	must(r.Patch(r.ctx, r.token, merge(fmt.Sprintf(`{"metadata":{"annotations":{"ip":%q,"port":"%d"}}}`, edge.Spec.ClusterIP, edge.Spec.Ports[0].NodePort))))
	must(r.Delete(r.ctx, edge))
	must(r.Delete(r.ctx, r.job("migrate", ""), client.PropagationPolicy(metav1.DeletePropagationBackground)))
}

func (r run) createOldAgain() {
	edge := r.service("edge")
	port, _ := strconv.Atoi(r.token.Annotations["port"])
	edge.Spec.Type, edge.Spec.ClusterIP, edge.Spec.Ports[0].NodePort = corev1.ServiceTypeNodePort, r.token.Annotations["ip"], int32(port)
	must(r.Create(r.ctx, edge))
	edge.Labels = map[string]string{"made": "again"}
	must(r.Update(r.ctx, edge))
	must(r.Create(r.ctx, r.job("migrate", "migrate:2")))
}

// applyWeb's second call takes the replicas back to what the cluster has, and drops a label of the first.
func applyWeb(replicas int32, image string) func(run) {
	return func(r run) {
		template := coreapply.PodTemplateSpec().WithSpec(coreapply.PodSpec().WithContainers(coreapply.Container().WithName("web").WithImage(image)))
		web := appsapply.Deployment("web", r.token.Namespace).WithLabels(map[string]string{fmt.Sprint("replicas-", replicas): "yes"}).
			WithSpec(appsapply.DeploymentSpec().WithReplicas(replicas).WithTemplate(template))
		must(r.Apply(r.ctx, web, client.FieldOwner("stepper"), client.ForceOwnership))
	}
}

// applyNew applies a Service, a Secret and a condition. Its second call replaces the port, the password and the condition of the first.
func applyNew(port int32) func(run) {
	return func(r run) {
		owner, name := client.FieldOwner("applier"), fmt.Sprint("port-", port)
		ports := coreapply.ServiceSpec().WithType(corev1.ServiceTypeClusterIP).WithPorts(coreapply.ServicePort().WithName(name).WithPort(port))
		must(r.Apply(r.ctx, coreapply.Service("applied", r.token.Namespace).WithSpec(ports), owner))
		must(r.Apply(r.ctx, coreapply.Secret("applied", r.token.Namespace).WithStringData(map[string]string{"password": "hush-" + name}), owner))
		must(r.Status().Patch(r.ctx, r.token, client.RawPatch(types.ApplyPatchType, fmt.Appendf(nil, `{"apiVersion": %q, "kind": "Token", "metadata": {"name": %q},
			"status": {"conditions": [{"type": %q, "status": "True", "reason": "Open", "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z"}]}}`,
			v1alpha1.GroupVersion, r.token.Name, name)), owner))
	}
}

// createTenant makes objects that the server admits only once others exist.
func (r run) createTenant() {
	tenant := r.token.Namespace + "-tenant"
	// Admission reads a cache, so in a real run it may refuse the Pod, and the step is taken again.
	create := func(o client.Object) { must(client.IgnoreAlreadyExists(r.Create(r.ctx, o))) }
	create(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: tenant}})
	service := r.service("tenant")
	service.Namespace = tenant
	create(service)

	create(&schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: tenant}})
	runner := &corev1.Pod{ObjectMeta: r.named("runner"), Spec: pod("runner:1")}
	runner.Spec.PriorityClassName = tenant
	create(runner)
}
