package ownership

import (
	"context"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/test/internal/harness"
)

// neverTimingOut makes a test fail if it waits for a Lease or a drain timeout.
func neverTimingOut(p *plan) {
	p.options.LeaseDuration, p.options.DrainTimeout = format.MaxLeaseDuration, format.MaxLeaseDuration
}

func partition(object client.Object) format.Partition {
	return format.PartitionOf(object.GetNamespace(), object.GetName(), false)
}

func TestASlowReconcileHoldsUpOnlyItsOwnPartition(t *testing.T) {
	for what, stops := range map[string]bool{"its instance stops": true, "an instance joins": false} {
		t.Run(what, func(t *testing.T) {
			o := newOperator(t, neverTimingOut)
			// A second instance gets the upper half.
			objects := o.createMany("x", "", 40)
			first := slices.IndexFunc(objects, func(object client.Object) bool { return (partition(object) < 128) == stops })
			slow := objects[first]
			others := slices.DeleteFunc(slices.Clone(objects), func(object client.Object) bool {
				return partition(object) == partition(slow) || (partition(object) < 128 && !stops)
			})
			released := make(chan struct{})
			release := sync.OnceFunc(func() { close(released) })
			defer release()
			o.onCall(func(_ context.Context, c call) error {
				if c.hook == reconciled && c.object.GetUID() == slow.GetUID() {
					<-released
				}
				return nil
			})
			a := o.start("prod-a")
			o.await(reconciled, "prod-a", objects...)

			if o.start("prod-b"); stops {
				go a.stop()
			}
			o.await(reconciled, "prod-b", others...)
			o.expectCalls(reconciled, 1, slow)
			release()
			o.await(reconciled, "prod-b", slow)
		})
	}
}

// failingServer answers every request as an API server does when etcd times out.
type failingServer struct{}

func (failingServer) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusInternalServerError, Body: io.NopCloser(strings.NewReader("etcdserver: request timed out"))}, nil
}

func TestAWriteOfUnknownOutcomeHoldsUpOnlyItsOwnPartition(t *testing.T) {
	o := newOperator(t, neverTimingOut)
	a := o.start("prod-a", func(p *plan) { p.manager.Client.HTTPClient = &http.Client{Transport: failingServer{}} })
	// Only the loss of its Lease ends the instance's wait for the write in time.
	defer func() {
		harness.Must(t, cluster.Client.DeleteAllOf(t.Context(), &coordinationv1.Lease{}, client.InNamespace(o.name)))
	}()
	others := o.createMany("x", "", 20)
	o.await(reconciled, "prod-a", others...)

	result := make(chan error, 1)
	var once sync.Once
	o.onCall(func(ctx context.Context, c call) error {
		if c.object.GetName() == "held" {
			once.Do(func() {
				result <- a.client.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: o.namespace, Name: "child"}})
			})
		}
		return nil
	})
	held := o.create("held", "")
	if err := <-result; !apierrors.IsInternalError(err) {
		t.Fatalf("the write gave %v", err)
	}
	go a.stop()
	o.start("prod-b")
	o.await(reconciled, "prod-b", slices.DeleteFunc(others, func(x client.Object) bool { return partition(x) == partition(held) })...)
	o.expectCalls(reconciled, 1, held)
}

func TestAWriteThatAWebhookFailedHoldsNothingUp(t *testing.T) {
	for encoding, child := range map[string]client.Object{"protobuf": &corev1.ConfigMap{}, "JSON": custom("Widget")} {
		t.Run(encoding, func(t *testing.T) {
			o := newOperator(t, neverTimingOut)
			child.SetNamespace(o.namespace)
			child.SetName("child")
			child.SetLabels(map[string]string{"refused-by": o.name})
			cluster.Create(t, &admissionv1.ValidatingWebhookConfiguration{
				ObjectMeta: metav1.ObjectMeta{Name: o.name},
				Webhooks: []admissionv1.ValidatingWebhook{{
					Name: "unreachable.example.com", AdmissionReviewVersions: []string{"v1"}, SideEffects: new(admissionv1.SideEffectClassNone),
					ClientConfig:   admissionv1.WebhookClientConfig{URL: new("https://" + harness.FreeAddress(t))},
					ObjectSelector: &metav1.LabelSelector{MatchLabels: child.GetLabels()},
					Rules: []admissionv1.RuleWithOperations{{
						Operations: []admissionv1.OperationType{admissionv1.Create},
						Rule:       admissionv1.Rule{APIGroups: []string{"*"}, APIVersions: []string{"*"}, Resources: []string{"configmaps", "widgets"}},
					}},
				}},
			})
			refused := func(err error) error {
				return harness.Expect(err != nil && strings.Contains(err.Error(), "failed calling webhook"), "the write gave %v", err)
			}
			harness.Eventually(t, "the webhook is in force", func() error {
				return refused(cluster.Client.Create(t.Context(), child.DeepCopyObject().(client.Object), client.DryRunAll))
			})

			a, result := o.start("prod-a"), make(chan error, 1)
			var once sync.Once
			o.onCall(func(ctx context.Context, _ call) error {
				once.Do(func() { result <- a.client.Create(ctx, child) })
				return nil
			})
			x := o.create("x", "")
			harness.Must(t, refused(<-result))
			go a.stop()
			o.start("prod-b")
			o.await(reconciled, "prod-b", x)
		})
	}
}
