package pods

import (
	"slices"
	"strings"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/internal/courier/api/v1alpha1"
	"envshard.dev/envshard/test/internal/harness"
)

// The steps are one release's life, in order.
func TestChart(t *testing.T) {
	c := Connect(t)
	requireNoCourierObjects(t, c)
	image := c.Image(t, harness.Courier)
	colon := strings.LastIndex(image, ":")
	namespace := c.Namespace(t)
	run := func(program string, args ...string) {
		t.Helper()
		harness.Output(t, c.Command(t, program, append(args, "--namespace", namespace)...))
	}

	// The release has the namespace's name, so that its ClusterRole and FlowSchema are nobody else's.
	// The CRDs outlast it, and the next run's release leaves them alone.
	chart := harness.Root(t, "deploy", "helm", "courier")
	run("helm", "install", namespace, chart, "--set-string", "image.repository="+image[:colon]+",image.tag="+image[colon+1:])
	t.Cleanup(func() {
		defer run("helm", "uninstall", namespace)
		// Only a running courier can finalize them.
		run("kubectl", "delete", "tokens.courier.envshard.dev", "--all", "--timeout=60s")
	})
	deployment := c.Deployment(t, namespace, namespace+"-courier")
	old := deployment.AwaitReady(t)
	if len(old) != 3 {
		t.Fatalf("%d replicas are ready, want 3", len(old))
	}

	c.Create(t, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{
		Namespace: namespace, Name: "builder", Labels: map[string]string{"courier.envshard.dev/allow": "true"},
	}})
	first := deliver(t, c, namespace, "before")
	requireHealthy(t, c, deployment.Pods(t))

	run("helm", "upgrade", namespace, chart, "--reuse-values", "--set", "workers=5")
	for _, pod := range deployment.AwaitReady(t) {
		if !slices.Contains(pod.Spec.Containers[0].Args, "--workers=5") {
			t.Errorf("%s is still of the old template", pod.Name)
		}
	}
	deliver(t, c, namespace, "after")
	if tokenIn(t, c, namespace, "before") != first {
		t.Error("the rolling update replaced a token that was still fresh")
	}
	requireHealthy(t, c, deployment.Pods(t))
}

// A release works in every namespace, so it would take another courier's objects for its own.
func requireNoCourierObjects(t *testing.T, c *Cluster) {
	t.Helper()
	for _, list := range []client.ObjectList{&v1alpha1.TokenList{}, &v1alpha1.ExportList{}} {
		if err := c.Client.List(t.Context(), list, client.Limit(1)); !meta.IsNoMatchError(err) {
			harness.Must(t, err)
		}
		if meta.LenList(list) > 0 {
			t.Fatal(`this cluster has Tokens or Exports, which the test's courier would claim. Use another, or run "make node-down"`)
		}
	}
}

// deliver creates a Token, and returns its text once the API server has accepted that as the account's.
func deliver(t *testing.T, c *Cluster, namespace, name string) string {
	t.Helper()
	harness.Must(t, c.Client.Create(t.Context(), &v1alpha1.Token{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Spec:       v1alpha1.TokenSpec{ServiceAccount: &v1alpha1.ServiceAccountSource{Name: "builder"}},
	}))
	review := &authenticationv1.TokenReview{}
	harness.Eventually(t, "the Secret "+name, func() error {
		review.Spec.Token = tokenIn(t, c, namespace, name)
		return harness.Expect(review.Spec.Token != "", "it has no token")
	})
	text := review.Spec.Token
	harness.Must(t, c.Client.Create(t.Context(), review))
	if got := review.Status; got.User.Username != "system:serviceaccount:"+namespace+":builder" {
		t.Fatalf("the token is that of %q: %s", got.User.Username, got.Error)
	}
	return text
}

func tokenIn(t *testing.T, c *Cluster, namespace, name string) string {
	t.Helper()
	var secret corev1.Secret
	harness.Must(t, client.IgnoreNotFound(c.Client.Get(t.Context(), client.ObjectKey{Namespace: namespace, Name: name}, &secret)))
	return string(secret.Data["token"])
}

func requireHealthy(t *testing.T, c *Cluster, pods []corev1.Pod) {
	t.Helper()
	for _, pod := range pods {
		if status := pod.Status.ContainerStatuses[0]; status.RestartCount > 0 {
			t.Errorf("%s has restarted: %s", pod.Name, &status.LastTerminationState)
		}
		if logs := c.Logs(t, pod); logs == "" || strings.Contains(logs, "forbidden") {
			t.Errorf("%s has printed nothing, or lacks a permission", pod.Name)
		}
	}
}
