package adoption

import (
	"context"
	"flag"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr/funcr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"envshard.dev/envshard/controller"
	"envshard.dev/envshard/controller/shardtest"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/test/internal/harness"
)

// An operator is one test's, and reconciles the ConfigMaps of one namespace. That
// has the operator's name, and its Leases too.
type operator struct {
	t    *testing.T
	name string
	keys format.Keys

	// These may be changed until the first start.
	config  *rest.Config
	shards  controller.Options
	manager manager.Options
	setup   func(mgr manager.Manager, id string) error

	*shardtest.Operator
	starting string

	mu    sync.Mutex
	notes map[string][]string
}

func newOperator(t *testing.T) *operator {
	t.Parallel()
	name := cluster.Namespace(t)
	o := &operator{
		t: t, name: name, keys: format.DefaultKeys(name), config: cluster.AsAdmin(t, name), notes: map[string][]string{},
		shards: controller.Options{Operator: name},
		manager: manager.Options{
			Scheme: cluster.Scheme, Metrics: metricsserver.Options{BindAddress: "0"},
			Cache:      cache.Options{DefaultNamespaces: map[string]cache.Config{name: {}}},
			Controller: config.Controller{SkipNameValidation: new(true)},
		},
	}
	o.shards.BindFlags(flag.NewFlagSet("", flag.ContinueOnError))
	// Long enough that a busy machine costs nobody a Lease or a reconcile.
	o.shards.LeaseNamespace, o.shards.LeaseDuration, o.shards.DrainTimeout = name, time.Minute, time.Minute
	return o
}

// start starts an instance of the environment that its id begins with.
func (o *operator) start(id string) (stop func()) {
	o.t.Helper()
	if o.Operator == nil {
		o.Operator = shardtest.New(o.t, o.config, shardtest.Options{
			Envshard: o.shards, Manager: o.manager, Timeout: harness.Patience,
			Setup: func(mgr manager.Manager) error { return o.setup(mgr, o.starting) },
		})
	}
	o.starting = id
	return o.Start(environmentOf(id))
}

func environmentOf(id string) string {
	environment, _, _ := strings.Cut(id, "-")
	return environment
}

func (o *operator) create(name string, data map[string]string) *corev1.ConfigMap {
	o.t.Helper()
	object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: o.name, Name: name}, Data: data}
	cluster.Create(o.t, object)
	return object
}

// note records what a reconciler did, unless the subject's last note says the same.
func (o *operator) note(subject, text string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.notes[subject] = slices.Compact(append(o.notes[subject], text))
}

func (o *operator) noted(subject string) []string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.Clone(o.notes[subject])
}

// has returns a check that a subject has these notes, and no others.
func (o *operator) has(subject string, want ...string) func() error {
	return func() error {
		got := o.noted(subject)
		return harness.Expect(slices.Equal(got, want), "%s has %q, want %q", subject, got, want)
	}
}

func (o *operator) awaitNotes(subject string, want ...string) {
	o.t.Helper()
	harness.Eventually(o.t, "the notes of "+subject, o.has(subject, want...))
}

func configMaps(mgr manager.Manager) *builder.Builder {
	return builder.ControllerManagedBy(mgr).For(&corev1.ConfigMap{})
}

// kept returns an ordinary reconciler, which reads its object for itself.
func kept(mgr manager.Manager, work func(context.Context, *corev1.ConfigMap) (reconcile.Result, error)) reconcile.Reconciler {
	return reconcile.AsReconciler(mgr.GetClient(), objectFunc(work))
}

type objectFunc func(context.Context, *corev1.ConfigMap) (reconcile.Result, error)

func (f objectFunc) Reconcile(ctx context.Context, object *corev1.ConfigMap) (reconcile.Result, error) {
	return f(ctx, object)
}

// finalizing is a lifecycle with a Finalize.
type finalizing struct {
	objectFunc
	finalize objectFunc
}

func (f finalizing) Finalize(ctx context.Context, object *corev1.ConfigMap) (reconcile.Result, error) {
	return f.finalize(ctx, object)
}

// noting returns work that notes text under a prefix and the object's name.
func (o *operator) noting(prefix, text string) objectFunc {
	return func(_ context.Context, object *corev1.ConfigMap) (reconcile.Result, error) {
		o.note(prefix+object.Name, text)
		return reconcile.Result{}, nil
	}
}

func idle(context.Context, *corev1.ConfigMap) (reconcile.Result, error) {
	return reconcile.Result{}, nil
}

func setupIdle(mgr manager.Manager, _ string) error {
	return controller.Complete(mgr, configMaps(mgr), &corev1.ConfigMap{}, kept(mgr, idle))
}

// refresh reads an object again.
func refresh[T client.Object](t *testing.T, object T) T {
	t.Helper()
	live := object.DeepCopyObject().(T)
	harness.Must(t, cluster.Client.Get(t.Context(), client.ObjectKeyFromObject(object), live))
	return live
}

func exists(t *testing.T, object client.Object) func() error {
	return func() error { return cluster.Client.Get(t.Context(), client.ObjectKeyFromObject(object), object) }
}

func awaitGone(t *testing.T, object client.Object) {
	t.Helper()
	harness.Eventually(t, object.GetName()+" to go", func() error {
		err := exists(t, object)()
		return harness.Expect(apierrors.IsNotFound(err), "it has the finalizers %v (%v)", object.GetFinalizers(), err)
	})
}

func expectError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error with %q", err, text)
	}
}

func mergePatch(text string) client.Patch { return client.RawPatch(types.MergePatchType, []byte(text)) }

// keepLogs must come before the first start. It returns what the instances have logged so far.
func (o *operator) keepLogs() func() string {
	o.manager.Logger = funcr.New(func(_, line string) { o.note("log", line) }, funcr.Options{})
	return func() string { return strings.Join(o.noted("log"), "\n") }
}

func kubectl(t *testing.T, args ...string) string {
	t.Helper()
	return harness.Output(t, cluster.Command(t, cluster.Config(), harness.Tool(t, "kubectl"), args...))
}
