package ownership

import (
	"context"
	"errors"
	"flag"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr/funcr"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"envshard.dev/envshard/controller"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/sandbox"
	"envshard.dev/envshard/test/internal/harness"
)

// An operator is one test's. Its name is also that of its Lease namespace.
type operator struct {
	*journal
	t               *testing.T
	name, namespace string
	keys            format.Keys
	example         client.Object
	resource        string
	// setups apply to every instance.
	setups []setup
}

func newOperator(t *testing.T, setups ...setup) *operator {
	t.Parallel()
	return operatorIn(t, "", setups...)
}

// operatorIn returns an operator of the objects in a namespace; by default, its own.
func operatorIn(t *testing.T, namespace string, setups ...setup) *operator {
	name := cluster.Namespace(t)
	if namespace == "" {
		namespace = name
	}
	return &operator{
		journal: newJournal(t), t: t, name: name, namespace: namespace, keys: format.DefaultKeys(name),
		example: custom("Widget"), resource: "widgets", setups: setups,
	}
}

func custom(kind string) client.Object {
	object := &unstructured.Unstructured{}
	object.SetAPIVersion("example.com/v1")
	object.SetKind(kind)
	return object
}

// A plan is how an instance is to be built.
type plan struct {
	options  controller.Options
	manager  manager.Options
	complete []controller.KindOption
	// build makes the reconciler; by default, one with every hook.
	build buildFunc
	// more are further controllers of the same kind.
	more []buildFunc
}

type buildFunc func(*instance, *builder.Builder) reconcile.Reconciler

type setup func(*plan)

type instance struct {
	*operator
	id     string
	client client.Client
	cache  cache.Cache
	config *rest.Config
	stop   func()
	// controllerContext is the one that its sources and map functions get.
	controllerContext atomic.Pointer[context.Context]
	// cut makes every request fail, and deaf holds back the watches of objects.
	cut  atomic.Bool
	deaf sync.RWMutex
}

// start starts an instance of the environment that its id begins with, and
// returns when it has partitions.
func (o *operator) start(id string, setups ...setup) *instance {
	t := o.t
	t.Helper()
	in := &instance{operator: o, id: id}
	environment, _, _ := strings.Cut(id, "-")
	p := plan{
		options: controller.Options{Operator: o.name, LeaseNamespace: o.name},
		manager: manager.Options{
			Scheme: cluster.Scheme, Metrics: metricsserver.Options{BindAddress: "0"},
			Cache:      cache.Options{DefaultNamespaces: map[string]cache.Config{o.namespace: {}}},
			Client:     client.Options{Cache: &client.CacheOptions{Unstructured: true}},
			Controller: config.Controller{SkipNameValidation: new(true), MaxConcurrentReconciles: 4},
		},
		build: func(in *instance, _ *builder.Builder) reconcile.Reconciler {
			return controller.Lifecycle(finalizing{plain{in}})
		},
	}
	p.options.BindFlags(flag.NewFlagSet("", flag.ContinueOnError))
	// Long enough that a busy machine costs nobody a Lease.
	p.options.Environment, p.options.LeaseDuration = environment, time.Minute
	for _, apply := range append(o.setups[:len(o.setups):len(o.setups)], setups...) {
		apply(&p)
	}
	var seated atomic.Bool
	p.manager.Logger = funcr.New(func(_, line string) {
		if strings.Contains(line, "Partitions assigned") && !strings.Contains(line, `"count"=0`) {
			seated.Store(true)
		}
		o.logged(id + " " + line)
	}, funcr.Options{LogTimestamp: true, Verbosity: 1})

	restConfig := cluster.AsAdmin(t, o.name+"-"+id)
	restConfig.Wrap(func(next http.RoundTripper) http.RoundTripper { return wire{in, next} })
	mgr, err := p.options.NewManager(restConfig, p.manager)
	harness.Must(t, err)
	in.client, in.cache, in.config = mgr.GetClient(), mgr.GetCache(), mgr.GetConfig()
	for _, build := range append([]buildFunc{p.build}, p.more...) {
		// The predicate swallows every event that the library acts on.
		b := builder.ControllerManagedBy(mgr).For(o.example, builder.WithPredicates(predicate.Funcs{
			UpdateFunc: predicate.GenerationChangedPredicate{}.Update,
		})).WatchesRawSource(source.Func(func(ctx context.Context, _ workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
			in.controllerContext.Store(&ctx)
			return nil
		}))
		harness.Must(t, controller.Complete(mgr, b, o.example, build(in, b), p.complete...))
	}

	running := harness.RunManager(t, mgr.Start)
	in.stop = sync.OnceFunc(func() {
		if err := running.Stop(); err != nil {
			t.Errorf("%s ended with an error: %v", id, err)
		}
	})
	t.Cleanup(func() {
		in.cut.Store(false)
		in.stop()
	})
	harness.Eventually(t, id+" has partitions", func() error { return harness.Expect(seated.Load(), "it has none") })
	return in
}

// wire is an instance's network.
type wire struct {
	in   *instance
	next http.RoundTripper
}

func (w wire) RoundTrip(request *http.Request) (*http.Response, error) {
	if w.in.cut.Load() {
		return nil, errors.New("the network is cut")
	}
	response, err := w.next.RoundTrip(request)
	if err == nil && request.URL.Query().Get("watch") == "true" && strings.HasSuffix(request.URL.Path, w.in.resource) {
		response.Body = heldBody{response.Body, &w.in.deaf}
	}
	return response, err
}

type heldBody struct {
	io.ReadCloser
	hold *sync.RWMutex
}

func (b heldBody) Read(p []byte) (int, error) {
	defer func() {
		b.hold.RLock()
		defer b.hold.RUnlock()
	}()
	return b.ReadCloser.Read(p)
}

// writes selects the operator's writes to objects of its kind, from now on.
func (o *operator) writes() sandbox.Filter {
	return sandbox.Filter{Resource: o.resource, Since: time.Now(), Where: func(r sandbox.Request) bool {
		return strings.HasPrefix(r.User, o.name+"-")
	}}
}
