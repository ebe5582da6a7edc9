package telemetry

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"testing"

	"go.opentelemetry.io/otel/attribute"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/internal/courier/api/v1alpha1"
	"envshard.dev/envshard/internal/telemetry"
	"envshard.dev/envshard/test/internal/harness"
)

// A writer is a client behind a Recorder's transport, in the middle of a reconcile.
type writer struct {
	client.Client
	ctx       context.Context
	namespace string // also its user
	recorder  *telemetry.Recorder
	spans     *tracetest.SpanRecorder
	// beforeWrite is called at the last moment before a write is sent.
	beforeWrite func()

	mu          sync.Mutex
	wars        []telemetry.War
	traceparent string // of the last request
}

type transportFunc func(*http.Request) (*http.Response, error)

func (f transportFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// unhurried lifts the time limit from the detector's look at an object. A look
// that timed out would put a war off by a round, and tests count the rounds.
func unhurried(req *http.Request) *http.Request {
	if req.Method != http.MethodGet || req.URL.Query().Has("watch") {
		return req
	}
	return req.WithContext(context.WithoutCancel(req.Context()))
}

func newWriter(t *testing.T) *writer {
	t.Helper()
	w := &writer{namespace: cluster.Namespace(t), spans: tracetest.NewSpanRecorder()}
	var err error
	w.recorder, err = telemetry.New(telemetry.Config{
		Operator: w.namespace, Environment: "prod",
		TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(w.spans)),
		OnWar: func(war telemetry.War) {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.wars = append(w.wars, war)
		},
	})
	harness.Must(t, err)
	t.Cleanup(w.recorder.Close)
	w.recorder.SetInstance("one")

	config := cluster.AsAdmin(t, w.namespace)
	config.UserAgent = "writer/v1"
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return w.recorder.Transport(transportFunc(func(req *http.Request) (*http.Response, error) {
			w.mu.Lock()
			w.traceparent = req.Header.Get("traceparent")
			w.mu.Unlock()
			if req.Method != http.MethodGet && w.beforeWrite != nil {
				w.beforeWrite()
			}
			return next.RoundTrip(unhurried(req))
		}))
	})
	w.Client, err = client.New(config, client.Options{Scheme: cluster.Scheme})
	harness.Must(t, err)
	w.ctx, _ = w.recorder.Reconcile(t.Context(), "test", telemetry.Object{Kind: "Parent", Namespace: w.namespace, Name: "parent"})
	return w
}

func (w *writer) found() []telemetry.War {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.wars)
}

func attributeOf(span sdktrace.ReadOnlySpan, key attribute.Key) string {
	set := attribute.NewSet(span.Attributes()...)
	if value, ok := set.Value(key); ok {
		return value.Emit()
	}
	return ""
}

func configMap(namespace, name string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
}

func token(namespace, name string) *v1alpha1.Token {
	return &v1alpha1.Token{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Spec:       v1alpha1.TokenSpec{ServiceAccount: &v1alpha1.ServiceAccountSource{Name: "builder"}},
	}
}

func merge(patch string) client.Patch     { return client.RawPatch(types.MergePatchType, []byte(patch)) }
func jsonPatch(patch string) client.Patch { return client.RawPatch(types.JSONPatchType, []byte(patch)) }
