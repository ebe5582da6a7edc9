package telemetry

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"envshard.dev/envshard/controller"
	"envshard.dev/envshard/internal/courier/api/v1alpha1"
	"envshard.dev/envshard/test/internal/harness"
)

type finalizer func() (reconcile.Result, error)

func (finalizer) Reconcile(context.Context, *v1alpha1.Token) (reconcile.Result, error) {
	return reconcile.Result{}, nil
}

func (f finalizer) Finalize(context.Context, *v1alpha1.Token) (reconcile.Result, error) { return f() }

func TestACleanupThatKeepsFailingShowsWhy(t *testing.T) {
	t.Parallel()
	for cause, finalize := range map[string]finalizer{
		"the bucket is not empty": func() (reconcile.Result, error) { return reconcile.Result{}, errors.New("the bucket is not empty") },
		"it panicked":             func() (reconcile.Result, error) { panic("on purpose") },
		"its status says RevokeFailed: the issuer is down": func() (reconcile.Result, error) {
			return reconcile.Result{RequeueAfter: 100 * time.Millisecond}, nil
		},
	} {
		t.Run(cause, func(t *testing.T) {
			t.Parallel()
			o := newOperator(t)
			o.setup = func(mgr manager.Manager) error {
				return controller.Complete(mgr, builder.ControllerManagedBy(mgr).For(&v1alpha1.Token{}), &v1alpha1.Token{}, controller.Lifecycle(finalize))
			}
			object := token(o.name, "ci")
			cluster.Create(t, object)
			object.Status.Conditions = []metav1.Condition{{Type: "Reconciling", Status: "True", Reason: "RevokeFailed", Message: "the issuer is down", LastTransitionTime: metav1.Now()}}
			harness.Must(t, cluster.Client.Status().Update(t.Context(), object))
			o.start("prod", func(manager *manager.Options, options *controller.Options) {
				manager.Scheme, options.GiveUpAfter = cluster.Scheme, 10*time.Second
			})
			o.awaitTrigger("acquired")
			harness.Must(t, cluster.Client.Delete(t.Context(), object))

			if event := o.awaitEvent("CleanupFailing"); !strings.Contains(event.Message, cause) || event.InvolvedObject.UID != object.UID || event.Type != "Warning" {
				t.Errorf("got the Event %v", event)
			}
			spans := o.spans.Ended()
			i := slices.IndexFunc(spans, func(span sdktrace.ReadOnlySpan) bool {
				return span.Name() == "finalize" && span.Status().Code == codes.Error
			})
			if i < 0 {
				t.Fatal("no finalize span has failed")
			}
			o.awaitLog(`"error":`, cause, `"traceID":"`+spans[i].SpanContext().TraceID().String()+`"`)
		})
	}
}

func TestACleanupThatWaitsALittleIsNoFailure(t *testing.T) {
	t.Parallel()
	o, tries := newOperator(t), 0
	o.setup = func(mgr manager.Manager) error {
		return controller.Complete(mgr, builder.ControllerManagedBy(mgr).For(&v1alpha1.Token{}), &v1alpha1.Token{}, controller.Lifecycle(finalizer(func() (reconcile.Result, error) {
			tries++
			return reconcile.Result{RequeueAfter: time.Duration(max(0, 3-tries)) * time.Millisecond}, nil
		})))
	}
	i := o.start("prod", func(options *manager.Options, _ *controller.Options) { options.Scheme = cluster.Scheme })
	object := token(o.name, "ci")
	cluster.Create(t, object)
	o.awaitTrigger("acquired")
	harness.Must(t, cluster.Client.Delete(t.Context(), object))
	harness.Eventually(t, "it is gone", func() error {
		return equal(cluster.Client.Get(t.Context(), client.ObjectKeyFromObject(object), object) != nil, true)
	})
	i.stop()
	if log := strings.Join(o.logged(), "\n"); tries < 3 || strings.Contains(log, "cleanup has failed") {
		t.Errorf("after %d tries, the log is:\n%s", tries, log)
	}
}
