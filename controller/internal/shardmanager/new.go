package shardmanager

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"time"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"envshard.dev/envshard/controller/internal/authorview"
	"envshard.dev/envshard/controller/internal/credentials"
	"envshard.dev/envshard/controller/internal/driver"
	"envshard.dev/envshard/controller/internal/feed"
	"envshard.dev/envshard/controller/internal/kinds"
	"envshard.dev/envshard/controller/internal/lent"
	"envshard.dev/envshard/controller/internal/marks"
	"envshard.dev/envshard/controller/internal/monitor"
	"envshard.dev/envshard/controller/internal/report"
	"envshard.dev/envshard/controller/internal/share"
	"envshard.dev/envshard/internal/protocol/fence"
	"envshard.dev/envshard/internal/protocol/leaseclient"
	"envshard.dev/envshard/internal/protocol/member"
	"envshard.dev/envshard/internal/telemetry"
	"envshard.dev/envshard/lease"
)

// probeName names the library's check under /readyz and /healthz.
const probeName = "envshard"

// Options are those of controller.Options that an instance needs, checked and with their defaults.
type Options struct {
	Config      member.Config
	GiveUpAfter time.Duration
	Partitioned bool
	// CrashNote is a path, or empty for no note.
	CrashNote      string
	TracerProvider trace.TracerProvider
	MeterProvider  metric.MeterProvider
}

// New returns a [*Manager]. It makes the parts of an instance from the bottom up: what
// needs only the Leases, then the transport, the cache and the view, and last the drivers.
func New(config *rest.Config, managerOptions manager.Options, options Options) (_ manager.Manager, err error) {
	m := &Manager{config: &options.Config, clock: lease.SystemClock(), feeds: &feed.Feeds{}, notePath: options.CrashNote, aborted: make(chan error, 1)}
	if m.inspector, err = newInspector(); err != nil {
		return nil, err
	}
	if options.Partitioned && m.inspector.readsItsWrites(managerOptions.Client.Cache) {
		return nil, errors.New("EnableReadYourWritesConsistency would wait for objects that a partitioned cache never gets: turn it off, or use the full cache")
	}
	if ptr.Deref(managerOptions.Client.DryRun, false) {
		return nil, errors.New("the manager has Client.DryRun, but envshard's own Leases, claims and finalizers would be real: turn it off, or use a plain manager for a dry run")
	}
	if m.log = managerOptions.Logger; m.log.GetSink() == nil {
		m.log = log.Log
	}
	m.log = m.log.WithName("envshard").WithValues("environment", m.config.Environment)
	m.plugin = credentials.NewBackoff(m.log)
	if err := m.makeMember(config, managerOptions); err != nil {
		return nil, err
	}

	sharded := &kinds.Sharded{}
	m.share = share.New(m.config, m.member, m.feeds, sharded, options.Partitioned, m.log)
	m.marks = marks.New(&m.config.Profile.Keys, authorview.MarkedObjects(sharded, m.feeds, options.Partitioned))
	m.recorder, err = telemetry.New(telemetry.Config{
		Operator: m.config.Operator, Environment: m.config.Environment, Logger: m.log,
		TracerProvider: options.TracerProvider, MeterProvider: options.MeterProvider,
		State: m.state, Cached: m.cached, OnWrite: driver.CountWrite,
		// The reporter writes through the recorder's transport, so it is made later. No write comes before that.
		OnWar: func(war telemetry.War) { m.reporter.War(war) }, OnWarEnd: func(war telemetry.War) { m.reporter.WarEnded(war) },
	})
	if err != nil {
		return nil, err
	}
	store, err := m.makeEmbeddedManager(config, managerOptions, sharded)
	if err == nil {
		err = m.makeInstance(store, sharded, options.GiveUpAfter)
	}
	if err != nil {
		m.recorder.Close()
		return nil, err
	}
	return m, nil
}

// makeMember makes the instance's part in the Lease protocol, and what decides when it joins and leads.
func (m *Manager) makeMember(config *rest.Config, options manager.Options) (err error) {
	if m.leases, err = leaseclient.New(m.plugin.Config(config), m.config.LeaseNamespace, m.config.Operator, m.config.LeaseDuration/2); err != nil {
		return err
	}
	if m.election, err = newElectionGuard(m.plugin.Config(config), options, m.config, m.clock, m.log); err != nil {
		return err
	}
	if m.config.Build = binaryID(); m.notePath != "" {
		m.config.CrashNote = &m.note
	}
	m.member = member.New(*m.config)
	m.joinCondition, m.singletons = newJoinCondition(m.member, m.election != nil), newSingletons(m.member, m.clock)
	return nil
}

// makeEmbeddedManager makes controller-runtime's manager. Its transport gets the recorder, the guard of
// the marks and the fence. Its cache gets the feeds below it, and the author's view above.
func (m *Manager) makeEmbeddedManager(config *rest.Config, options manager.Options, sharded *kinds.Sharded) (store *kinds.Store, err error) {
	wrap := func(next http.RoundTripper) http.RoundTripper {
		return m.recorder.Transport(m.marks.Transport(fence.Transport(next, m.clock, m.permitFor)))
	}
	m.restConfig = rest.CopyConfig(config)
	m.restConfig.Wrap(wrap)
	limit := lent.Narrow(&options.Cache)
	options.Client.HTTPClient = wrapClient(options.Client.HTTPClient, wrap)
	options.Cache.HTTPClient = wrapClient(options.Cache.HTTPClient, wrap)
	options.LeaderElection, options.GracefulShutdownTimeout = false, new(shutdownTimeout(options.GracefulShutdownTimeout, *m.config))
	m.webhooks, options.WebhookServer = m.marks.WebhookServers(options.WebhookServer)
	given := withDefaults(options)

	// manager.New calls these three in this order. The first is the only hook that is given the manager's HTTP client.
	var live client.Client
	options.MapperProvider = func(config *rest.Config, httpClient *http.Client) (meta.RESTMapper, error) {
		mapper, err := given.MapperProvider(config, httpClient)
		if err != nil {
			return nil, err
		}
		live, err = client.New(m.restConfig, client.Options{
			HTTPClient: wrapClient(httpClient, marks.Show), Scheme: given.Scheme, Mapper: mapper, FieldOwner: m.config.Operator + ".envshard.dev",
		})
		return mapper, err
	}
	plain := options.NewCache == nil
	options.NewCache = func(config *rest.Config, options cache.Options) (cache.Cache, error) {
		config, options.HTTPClient = rest.CopyConfig(config), wrapClient(options.HTTPClient, marks.Show)
		config.Wrap(marks.Show)
		if err := m.feeds.Install(config, &options); err != nil {
			return nil, err
		}
		// In the other order, each object would get its own copy of the marks that the feeds have shared.
		m.marks.KeepThroughTransforms(&options)
		inner, err := given.NewCache(config, options)
		if err != nil {
			return nil, err
		}
		store = &kinds.Store{Cache: inner, Feeds: m.feeds, Options: given.Cache, Plain: plain, Live: live, SyncTimeout: given.Controller.CacheSyncTimeout, Log: m.log}
		m.view = authorview.New(store, sharded, m.share, m.marks, m.member.Fence().HasWork)
		return m.marks.Cache(limit.Guard(m.view.Cache(), options, authorview.InEventHandler)), nil
	}
	options.NewClient = func(config *rest.Config, options client.Options) (client.Client, error) {
		c, err := given.NewClient(config, options)
		return m.view.Client(c), err
	}
	m.Manager, err = manager.New(m.plugin.Config(m.restConfig), options)
	return store, err
}

// withDefaults fills in controller-runtime's defaults for the options that the library reads or wraps.
func withDefaults(options manager.Options) manager.Options {
	options.Scheme = cmp.Or(options.Scheme, clientgoscheme.Scheme)
	options.Controller.CacheSyncTimeout = cmp.Or(options.Controller.CacheSyncTimeout, 2*time.Minute)
	if options.MapperProvider == nil {
		options.MapperProvider = apiutil.NewDynamicRESTMapper
	}
	if options.NewCache == nil {
		options.NewCache = cache.New
	}
	if options.NewClient == nil {
		options.NewClient = client.New
	}
	return options
}

// makeInstance makes what runs the controllers, and has the embedded manager start it.
func (m *Manager) makeInstance(store *kinds.Store, sharded *kinds.Sharded, giveUpAfter time.Duration) (err error) {
	namespaces, err := metadata.NewForConfigAndClient(m.restConfig, wrapClient(m.GetHTTPClient(), marks.Show))
	if err != nil {
		return err
	}
	if m.core, err = coreclient.NewForConfigAndClient(m.restConfig, m.GetHTTPClient()); err != nil {
		return fmt.Errorf("cannot build a client for Events: %w", err)
	}
	m.events = newEventBroadcaster(m.core)
	m.reporter = report.New(m.config, m.log, m.events.NewRecorder(m.GetScheme(), corev1.EventSource{Component: m.config.Operator, Host: m.config.Host}), m.recorder)
	m.monitor = monitor.New(monitor.Dependencies{
		Config: m.config, Member: m.member, Clock: m.clock, Log: m.log, Recorder: m.recorder, Events: m.core, Live: store.Live,
	})
	m.instance = driver.NewInstance(driver.Dependencies{
		Config: m.config, GiveUpAfter: giveUpAfter, Member: m.member, Clock: m.clock,
		Store: store, Sharded: sharded, Share: m.share, Marks: m.marks, View: m.view,
		Log: m.log, Recorder: m.recorder, Reporter: m.reporter, Monitor: m.monitor,
	}, namespaces)
	// With no health check at all, /healthz would answer 404 and fail a liveness probe.
	return errors.Join(m.AddReadyzCheck(probeName, m.Ready), m.AddHealthzCheck(probeName, healthz.Ping), m.Manager.Add(everyInstance(m.run)))
}

// wrapClient covers an HTTP client that the author supplied, which is not built
// from the config and would otherwise bypass the fence.
func wrapClient(c *http.Client, wrap func(http.RoundTripper) http.RoundTripper) *http.Client {
	if c == nil {
		return nil
	}
	wrapped := *c
	wrapped.Transport = wrap(cmp.Or(c.Transport, http.DefaultTransport))
	return &wrapped
}
