package pods

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/internal/courier/api/v1alpha1"
	"envshard.dev/envshard/test/internal/harness"
)

// No command but helm takes part: the plan comes with the canary's pod.
func TestOneHelmUpgradeIsAWholeRollout(t *testing.T) {
	// There is one chance in a billion that half of 30 is none.
	const tokens = 30
	c := Connect(t)
	requireNoCourierObjects(t, c)
	image := c.Image(t, harness.Courier)
	broken := brokenCourier(t, c)
	namespace, colon := c.Namespace(t), strings.LastIndex(image, ":")
	run := func(program string, args ...string) {
		t.Helper()
		harness.Output(t, c.Command(t, program, append(args, "--namespace", namespace)...))
	}
	chart := harness.Root(t, "deploy", "helm", "courier")
	run("helm", "install", namespace, chart, "--set", "replicaCount=2", "--set-string", "image.repository="+image[:colon]+",image.tag="+image[colon+1:])
	t.Cleanup(func() {
		defer run("helm", "uninstall", namespace)
		run("kubectl", "delete", "tokens.courier.envshard.dev", "--all", "--timeout=90s")
	})
	c.Deployment(t, namespace, namespace+"-courier").AwaitReady(t)
	c.Create(t, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{
		Namespace: namespace, Name: "builder", Labels: map[string]string{"courier.envshard.dev/allow": "true"},
	}})
	for i := range tokens {
		deliver(t, c, namespace, fmt.Sprint("token-", i))
	}

	rollOut := func(image string) {
		run("helm", "upgrade", namespace, chart, "--reuse-values", "--set", "canary.steps={50,100},canary.interval=10s", "--set-string", "canary.image.tag="+image[colon+1:])
		c.Deployment(t, namespace, namespace+"-courier-canary").AwaitReady(t)
	}
	awaitEvent := func(reason, message string) {
		t.Helper()
		harness.Eventually(t, "the Event "+reason, func() error {
			var events corev1.EventList
			harness.Must(t, c.Client.List(t.Context(), &events, client.InNamespace(namespace), client.MatchingFields{"involvedObject.name": "courier.canary.envshard.dev"}))
			var seen []string
			for _, e := range events.Items {
				if seen = append(seen, e.Reason+": "+e.Message); e.Reason == reason && strings.Contains(e.Message, message) {
					t.Log(e.Message)
					return nil
				}
			}
			return fmt.Errorf("there are %q", seen)
		})
	}
	awaitHolder := func(environment string) {
		t.Helper()
		harness.Eventually(t, environment+" to have every Token", func() error {
			var held v1alpha1.TokenList
			harness.Must(t, c.Client.List(t.Context(), &held, client.InNamespace(namespace), client.MatchingLabels{"courier.envshard.dev/holder": environment}))
			return harness.Expect(len(held.Items) == tokens, "it has %d", len(held.Items))
		})
	}

	rollOut(broken)
	awaitEvent("RolledBack", `"next" went back from 50% to 0: the reconciles of`)
	awaitHolder("prod")

	rollOut(image)
	awaitEvent("RolloutStep", "at 100%")
	awaitEvent("RolloutCompleted", "at 100%")
	awaitHolder("next")
	deliver(t, c, namespace, "after")
}

// brokenCourier returns an image of a courier that fails to reconcile any Token.
func brokenCourier(t *testing.T, c *Cluster) string {
	t.Helper()
	const signature = "Reconcile(ctx context.Context, token *v1alpha1.Token) (reconcile.Result, error) {\n"
	original, changed, overlay := harness.Root(t, "internal", "courier", "token.go"), filepath.Join(t.TempDir(), "token.go"), filepath.Join(t.TempDir(), "overlay.json")
	before, after, found := strings.Cut(harness.ReadFile(t, original), signature)
	if !found {
		t.Fatalf("%s no longer has %q", original, signature)
	}
	harness.Must(t, os.WriteFile(changed, []byte(before+signature+"if token != nil {\nreturn reconcile.Result{}, context.DeadlineExceeded\n}\n"+after), 0o600))
	replace, err := json.Marshal(map[string]map[string]string{"Replace": {original: changed}})
	harness.Must(t, err)
	harness.Must(t, os.WriteFile(overlay, replace, 0o600))
	t.Setenv("GOFLAGS", os.Getenv("GOFLAGS")+" -overlay="+overlay)
	return c.Image(t, harness.Courier)
}
