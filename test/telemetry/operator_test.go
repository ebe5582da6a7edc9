package telemetry

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr/funcr"
	dto "github.com/prometheus/client_model/go"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"envshard.dev/envshard/controller"
	"envshard.dev/envshard/test/internal/harness"
)

// An operator writes its environment into each ConfigMap of one namespace. Its
// instances run in this process, and share a user, a log and a span recorder.
type operator struct {
	t     *testing.T
	name  string // also its namespace and its user
	spans *tracetest.SpanRecorder
	// reconciling, if set, is called before each reconcile's own work.
	reconciling func(context.Context, client.Client, *corev1.ConfigMap) error
	// setup, if set, adds controllers in place of the usual one.
	setup     func(manager.Manager) error
	verbosity int

	mu        sync.Mutex
	log       []string
	finalized []string
}

// An instance is one manager of an operator.
type instance struct {
	*operator
	client      client.Client
	environment string
	// cutOff fails its Lease requests.
	cutOff atomic.Bool
	stop   func()
}

func newOperator(t *testing.T) *operator {
	return &operator{t: t, name: cluster.Namespace(t), spans: tracetest.NewSpanRecorder()}
}

func (o *operator) key(name string) string { return o.name + ".envshard.dev/" + name }

func (o *operator) start(environment string, adjust ...func(*manager.Options, *controller.Options)) *instance {
	t := o.t
	t.Helper()
	i := &instance{operator: o, environment: environment}
	rest := cluster.AsAdmin(t, o.name)
	rest.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return transportFunc(func(req *http.Request) (*http.Response, error) {
			if i.cutOff.Load() && strings.Contains(req.URL.Path, "/leases") {
				return nil, errors.New("cut off")
			}
			return next.RoundTrip(unhurried(req))
		})
	})
	managerOptions := manager.Options{
		Metrics:    server.Options{BindAddress: "0"},
		Cache:      cache.Options{DefaultNamespaces: map[string]cache.Config{o.name: {}}},
		Controller: config.Controller{SkipNameValidation: new(true), MaxConcurrentReconciles: 4},
		Logger: funcr.NewJSON(func(line string) {
			o.mu.Lock()
			defer o.mu.Unlock()
			o.log = append(o.log, line)
		}, funcr.Options{Verbosity: o.verbosity}),
	}
	options := controller.Options{
		Operator: o.name, Environment: environment, DefaultEnvironment: "prod", LeaseNamespace: o.name,
		TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(o.spans)),
	}
	if os.Getenv("ENVSHARD_CACHE") == "partitioned" {
		options.Cache = controller.PartitionedCache
	}
	for _, f := range adjust {
		f(&managerOptions, &options)
	}
	mgr, err := options.NewManager(rest, managerOptions)
	harness.Must(t, err)
	i.client = mgr.GetClient()
	if o.setup != nil {
		harness.Must(t, o.setup(mgr))
	} else {
		harness.Must(t, controller.Complete(mgr, builder.ControllerManagedBy(mgr).For(&corev1.ConfigMap{}), &corev1.ConfigMap{}, controller.Lifecycle(i)))
	}

	running := harness.RunManager(t, mgr.Start)
	i.stop = sync.OnceFunc(func() {
		if err := running.Stop(); err != nil {
			t.Errorf("%s stopped with: %v", environment, err)
		}
		if t.Failed() {
			log := o.logged()
			t.Log(strings.Join(log[max(0, len(log)-30):], "\n"))
		}
	})
	t.Cleanup(i.stop)
	return i
}

func shortLease(_ *manager.Options, options *controller.Options) {
	options.LeaseDuration = 5 * time.Second
}

func (i *instance) Reconcile(ctx context.Context, object *corev1.ConfigMap) (reconcile.Result, error) {
	if i.reconciling != nil {
		if err := i.reconciling(ctx, i.client, object); err != nil {
			return reconcile.Result{}, err
		}
	}
	if object.Data["by"] == i.environment {
		return reconcile.Result{}, nil
	}
	return reconcile.Result{}, i.client.Patch(ctx, object, merge(`{"data":{"by":"`+i.environment+`"}}`))
}

func (i *instance) Finalize(_ context.Context, object *corev1.ConfigMap) (reconcile.Result, error) {
	if object.Data["cleanup"] == "fails" {
		return reconcile.Result{}, errors.New("the cleanup fails")
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	i.finalized = append(i.finalized, object.Name)
	return reconcile.Result{}, nil
}

func (o *operator) logged() []string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.Clone(o.log)
}

// awaitLog waits for one line that has all of these texts.
func (o *operator) awaitLog(texts ...string) {
	o.t.Helper()
	harness.Eventually(o.t, fmt.Sprintf("a line with %q", texts), func() error {
		return equal(slices.ContainsFunc(o.logged(), func(line string) bool {
			return !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(line, text) })
		}), true)
	})
}

func (o *operator) route(name, to string) {
	o.t.Helper()
	harness.Must(o.t, cluster.Client.Patch(o.t.Context(), configMap(o.name, name), merge(`{"metadata":{"annotations":{"`+o.key("environment")+`":"`+to+`"}}}`)))
}

// await waits until so many objects were last reconciled by an environment.
func (o *operator) await(environment string, want int) {
	o.t.Helper()
	harness.Eventually(o.t, fmt.Sprintf("%s has %d objects", environment, want), func() error {
		var list corev1.ConfigMapList
		harness.Must(o.t, cluster.Client.List(o.t.Context(), &list, client.InNamespace(o.name)))
		return equal(len(slices.DeleteFunc(list.Items, func(c corev1.ConfigMap) bool { return c.Data["by"] != environment })), want)
	})
}

func (o *operator) deleteAll() {
	o.t.Helper()
	harness.Must(o.t, cluster.Client.DeleteAllOf(o.t.Context(), &corev1.ConfigMap{}, client.InNamespace(o.name)))
}

// wrote checks that some write to these paths has a span with this outcome.
func (o *operator) wrote(paths, outcome string) error {
	var outcomes []string
	for _, span := range o.spans.Ended() {
		if attributeOf(span, "envshard.write.paths") == paths {
			outcomes = append(outcomes, attributeOf(span, "envshard.write.outcome"))
		}
	}
	return harness.Expect(slices.Contains(outcomes, outcome), "the writes to %s have the outcomes %q", paths, outcomes)
}

// awaitEvent returns an Event of the operator's namespace.
func (o *operator) awaitEvent(reason string) corev1.Event {
	o.t.Helper()
	var list corev1.EventList
	harness.Eventually(o.t, "there is a "+reason+" Event", func() error {
		harness.Must(o.t, cluster.Client.List(o.t.Context(), &list, client.InNamespace(o.name), client.MatchingFields{"reason": reason}))
		return equal(len(list.Items) > 0, true)
	})
	return list.Items[0]
}

// series returns the operator's part of /metrics, keyed as name{label=value,...}.
func (o *operator) series() map[string]float64 {
	families, err := metrics.Registry.Gather()
	harness.Must(o.t, err)
	all := map[string]float64{}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			if !slices.ContainsFunc(m.GetLabel(), func(l *dto.LabelPair) bool { return l.GetValue() == o.name }) {
				continue
			}
			var labels []string
			for _, l := range m.GetLabel() {
				if l.GetName() != "operator" {
					labels = append(labels, l.GetName()+"="+l.GetValue())
				}
			}
			all[family.GetName()+"{"+strings.Join(labels, ",")+"}"] = m.GetGauge().GetValue() + m.GetCounter().GetValue() + float64(m.GetHistogram().GetSampleCount())
		}
	}
	return all
}

func (o *operator) awaitSeries(name string, want float64) {
	o.t.Helper()
	harness.Eventually(o.t, name, func() error {
		if all := o.series(); all[name] != want {
			return fmt.Errorf("want %v, got %v", want, all)
		}
		return nil
	})
}

func equal[T comparable](got, want T) error {
	if got != want {
		return fmt.Errorf("got %v, want %v", got, want)
	}
	return nil
}
