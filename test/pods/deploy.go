package pods

import (
	"context"
	"fmt"
	"slices"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/test/internal/harness"
)

// A Workload is a program to run as a Deployment.
type Workload struct {
	// Name is that of the Deployment, its container and its ServiceAccount.
	Namespace, Name string
	Image           string
	Replicas        int32
	Args            []string
	// Rules are granted in Namespace, and ClusterRules everywhere.
	Rules, ClusterRules []rbacv1.PolicyRule
	// Edit, if set, changes the pods: to add a probe, say.
	Edit func(*corev1.PodSpec)
}

// Namespace creates a namespace that enforces the restricted Pod Security
// level. It is deleted when the test ends.
func (c *Cluster) Namespace(t testing.TB) string {
	t.Helper()
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{
		GenerateName: "envshard-test-", Labels: map[string]string{"pod-security.kubernetes.io/enforce": "restricted"},
	}}
	c.Create(t, namespace)
	return namespace.Name
}

// Create creates objects, which are deleted when the test ends.
func (c *Cluster) Create(t testing.TB, objects ...client.Object) {
	t.Helper()
	for _, object := range objects {
		harness.Must(t, c.Client.Create(t.Context(), object))
		t.Cleanup(func() {
			if err := c.Client.Delete(context.Background(), object); client.IgnoreNotFound(err) != nil {
				t.Error(err)
			}
		})
	}
}

// Deploy runs a workload until the test ends, as confined as the chart's pods
// are. It returns when every replica is ready. POD_NAME holds each pod's name,
// so an argument can have $(POD_NAME) in it.
func (c *Cluster) Deploy(t testing.TB, w Workload) *Deployment {
	t.Helper()
	named := metav1.ObjectMeta{Namespace: w.Namespace, Name: w.Name}
	global := metav1.ObjectMeta{Name: w.Namespace + "-" + w.Name}
	subjects := []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: w.Namespace, Name: w.Name}}
	labels := map[string]string{"app.kubernetes.io/name": w.Name}
	pod := corev1.PodSpec{
		ServiceAccountName: w.Name,
		SecurityContext: &corev1.PodSecurityContext{
			RunAsNonRoot: new(true), SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		},
		Containers: []corev1.Container{{
			Name: w.Name, Image: w.Image, Args: w.Args,
			Env: []corev1.EnvVar{{Name: "POD_NAME", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.name"}}}},
			SecurityContext: &corev1.SecurityContext{
				AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true),
				Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
			},
		}},
	}
	if w.Edit != nil {
		w.Edit(&pod)
	}
	c.Create(t,
		&corev1.ServiceAccount{ObjectMeta: named},
		&rbacv1.Role{ObjectMeta: named, Rules: w.Rules},
		&rbacv1.RoleBinding{ObjectMeta: named, Subjects: subjects, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: named.Name}},
		&rbacv1.ClusterRole{ObjectMeta: global, Rules: w.ClusterRules},
		&rbacv1.ClusterRoleBinding{ObjectMeta: global, Subjects: subjects, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: global.Name}},
		&appsv1.Deployment{ObjectMeta: named, Spec: appsv1.DeploymentSpec{
			Replicas: &w.Replicas, Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: pod},
		}},
	)
	deployment := c.Deployment(t, w.Namespace, w.Name)
	deployment.AwaitReady(t)
	return deployment
}

// Deployment is a Deployment in the cluster, whoever made it.
type Deployment struct {
	cluster  *Cluster
	key      client.ObjectKey
	selector client.MatchingLabels
}

// Deployment returns one that exists. If the test fails, the end of its pods' logs is logged.
func (c *Cluster) Deployment(t testing.TB, namespace, name string) *Deployment {
	t.Helper()
	var live appsv1.Deployment
	key := client.ObjectKey{Namespace: namespace, Name: name}
	harness.Must(t, c.Client.Get(t.Context(), key, &live))
	d := &Deployment{cluster: c, key: key, selector: live.Spec.Selector.MatchLabels}
	t.Cleanup(func() {
		if !t.Failed() {
			return
		}
		for _, pod := range d.Pods(t) {
			tail, err := c.logs(pod, corev1.PodLogOptions{TailLines: new(int64(30))})
			t.Logf("the log of %s ends (error: %v):\n%s", pod.Name, err, tail)
		}
	})
	return d
}

// Pods returns the pods as they are now, those that are terminating included.
func (d *Deployment) Pods(t testing.TB) []corev1.Pod {
	t.Helper()
	var pods corev1.PodList
	harness.Must(t, d.cluster.Client.List(context.Background(), &pods, client.InNamespace(d.key.Namespace), d.selector))
	return pods.Items
}

// AwaitReady waits until the only pods are ready replicas of the current template, and returns them.
func (d *Deployment) AwaitReady(t testing.TB) (pods []corev1.Pod) {
	t.Helper()
	harness.Eventually(t, "the pods of "+d.key.String(), func() error {
		var live appsv1.Deployment
		harness.Must(t, d.cluster.Client.Get(t.Context(), d.key, &live))
		pods = d.Pods(t)
		for _, pod := range pods {
			ready := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
				return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
			})
			if !ready || pod.DeletionTimestamp != nil {
				return fmt.Errorf("%s is terminating or not ready: %s", pod.Name, &pod.Status)
			}
		}
		want, status := *live.Spec.Replicas, live.Status
		return harness.Expect(status.ObservedGeneration == live.Generation && status.UpdatedReplicas == want && status.Replicas == want &&
			len(pods) == int(want), "there are %d pods, and the Deployment has %s", len(pods), &status)
	})
	return pods
}

// Logs returns what a pod's present container has printed.
func (c *Cluster) Logs(t testing.TB, pod corev1.Pod) string {
	t.Helper()
	text, err := c.logs(pod, corev1.PodLogOptions{})
	harness.Must(t, err)
	return text
}

// PreviousLogs returns what a pod's container printed before its last restart.
func (c *Cluster) PreviousLogs(t testing.TB, pod corev1.Pod) string {
	t.Helper()
	text, err := c.logs(pod, corev1.PodLogOptions{Previous: true})
	harness.Must(t, err)
	return text
}

// logs asks the kubelet, so it fails while that is stopped.
func (c *Cluster) logs(pod corev1.Pod, options corev1.PodLogOptions) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), harness.Patience)
	defer cancel()
	text, err := c.clientset.CoreV1().Pods(pod.Namespace).GetLogs(pod.Name, &options).DoRaw(ctx)
	return string(text), err
}
