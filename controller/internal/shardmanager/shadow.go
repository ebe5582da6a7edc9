package shardmanager

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"sync"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	ctrlcontroller "sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"envshard.dev/envshard/controller/internal/lent"
	"envshard.dev/envshard/controller/internal/marks"
	"envshard.dev/envshard/controller/internal/shadow"
	"envshard.dev/envshard/controller/internal/spec"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/member"
	"envshard.dev/envshard/internal/shadowapi"
)

// A shadowManager is controller-runtime's manager without what a shadow must not
// run. It has no Lease and never leads, and it listens on no port.
type shadowManager struct {
	manager.Manager
	shadow    *shadow.Shadow
	inspector inspector
	// webhooks takes registrations, and is never started.
	webhooks webhook.Server

	mu     sync.Mutex
	notRun []manager.Runnable
}

// NewShadow returns the manager of a process that "envshard diff" has started. allowed is the author's AllowShadow.
func NewShadow(config *rest.Config, options manager.Options, resolved member.Config, allowed bool) (manager.Manager, error) {
	inspector, err := newInspector()
	if err != nil {
		return nil, err
	}
	// A shadow has no use for the marks itself, so even its caches are without them.
	guard := marks.New(&resolved.Profile.Keys, nil)
	s, err := shadow.Connect(config, shadowapi.Hello{Operator: resolved.Operator, Allowed: allowed, OwnKeys: ownKeys(resolved)}, guard.Hide)
	if err != nil {
		return nil, err
	}
	m := &shadowManager{shadow: s, inspector: inspector, webhooks: options.WebhookServer}
	if m.webhooks == nil {
		m.webhooks = webhook.NewServer(webhook.Options{})
	}
	config = rest.CopyConfig(config)
	wrap := func(next http.RoundTripper) http.RoundTripper { return guard.Transport(s.Transport(next)) }
	config.Wrap(wrap)
	options.Client.HTTPClient = wrapClient(options.Client.HTTPClient, wrap)
	options.Cache.HTTPClient = wrapClient(options.Cache.HTTPClient, guard.Transport)
	options.Client.Cache = inspector.withoutReadingItsWrites(options.Client.Cache) // The cache will never show a dry run.
	options.LeaderElection = false
	options.Metrics.BindAddress, options.HealthProbeBindAddress, options.PprofBindAddress = "0", "0", "0"
	limit, newCache := lent.Narrow(&options.Cache), withDefaults(options).NewCache
	options.NewCache = func(config *rest.Config, options cache.Options) (cache.Cache, error) {
		inner, err := newCache(config, options)
		if err != nil {
			return nil, err
		}
		// The manager makes its API reader after its cache.
		return limit.Guard(s.WrapCache(inner, options, func() client.Reader { return m.GetAPIReader() }), options, nil), nil
	}
	if m.Manager, err = manager.New(config, options); err != nil {
		s.Close()
		return nil, err
	}
	return m, nil
}

// ownKeys has the route only under the library's key. One of the author's is the author's to write.
func ownKeys(config member.Config) []string {
	keys := config.Profile.Keys
	own := []string{format.DefaultKeys(config.Operator).Route, keys.Claim, keys.Loan, keys.Wake(), keys.Pause(), keys.Holder, keys.Partition, keys.Finalizer}
	return append(own, keys.FormerFinalizers...)
}

// Start returns once the chosen objects have been reconciled.
func (m *shadowManager) Start(ctx context.Context) error {
	defer m.shadow.Close()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	err := m.Manager.Add(everyInstance(func(ctx context.Context) error {
		err := m.shadow.Run(ctx, m.namesNotRun)
		if err == nil {
			stop()
		}
		return err
	}))
	if err != nil {
		return err
	}
	return m.Manager.Start(ctx)
}

// Add leaves out what needs a leader, and a controller that is not built with
// controller.Complete, which would reconcile objects that were not chosen.
func (m *shadowManager) Add(runnable manager.Runnable) error {
	if _, isController := m.inspector.name(runnable); !isController && !isSingleton(runnable) {
		return m.Manager.Add(runnable)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.notRun = append(m.notRun, runnable)
	return nil
}

// takeBack reports whether a controller was given to Add, and takes it off the list.
func (m *shadowManager) takeBack(controller manager.Runnable) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	before := len(m.notRun)
	m.notRun = slices.DeleteFunc(m.notRun, func(r manager.Runnable) bool { return sameRunnable(r, controller) })
	return len(m.notRun) < before
}

func (m *shadowManager) namesNotRun() (names []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, runnable := range m.notRun {
		name, _ := m.inspector.name(runnable)
		names = append(names, name)
	}
	return names
}

func (m *shadowManager) GetWebhookServer() webhook.Server { return m.webhooks }

// Elected is never closed.
func (m *shadowManager) Elected() <-chan struct{} { return make(chan struct{}) }

// BuildController implements [Builder].
func (m *shadowManager) BuildController(hooks spec.Hooks, build BuildFunc, options spec.Options) (ctrlcontroller.Controller, error) {
	if options.Object == nil {
		// Its keys name no object, so none can be chosen.
		return build(reconcile.Func(func(context.Context, reconcile.Request) (reconcile.Result, error) { return reconcile.Result{}, nil }))
	}
	picker, err := m.shadow.NewPicker(m.GetScheme(), hooks, options)
	if err != nil {
		return nil, err
	}
	built, err := build(picker)
	if err != nil {
		return nil, err
	}
	fields := m.inspector.fields(built)
	if fields == nil {
		return nil, errors.New("in a shadow, the function given to controller.Build must return controller-runtime's own controller, unwrapped")
	}
	for _, s := range append([]source.Source{picker}, options.Forwarded...) {
		if err := built.Watch(s); err != nil {
			return nil, err
		}
	}
	name, _ := m.inspector.name(built)
	if m.shadow.Add(picker, name, fields.workers); !m.takeBack(built) {
		return built, nil // It is the author's to start.
	}
	return built, m.Manager.Add(built)
}
