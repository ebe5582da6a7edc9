package controller

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"path"

	corev1 "k8s.io/api/core/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/record"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"envshard.dev/envshard/controller/internal/driver"
	"envshard.dev/envshard/controller/internal/marks"
	"envshard.dev/envshard/controller/internal/nsroute"
	"envshard.dev/envshard/sharding"
)

// probeName names the library's check under /readyz and /healthz.
const probeName = "envshard"

// assemble makes controller-runtime's manager, with the fence and the guard of the marks in its transport.
func (m *shardedManager) assemble(config *rest.Config, options manager.Options) (err error) {
	in := m.instance
	if in.Partitioned && m.inspector.readsItsWrites(options.Client.Cache) {
		return errors.New("EnableReadYourWritesConsistency would wait for objects that a partitioned cache never gets: turn it off, or use the full cache")
	}
	if ptr.Deref(options.Client.DryRun, false) {
		return errors.New("the manager has Client.DryRun, but envshard's own Leases, claims and finalizers would be real: turn it off, or use a plain manager for a dry run")
	}
	in.Marks = marks.New(&in.Config.Profile.Keys, in.LookUpMarked)
	wrap := func(next http.RoundTripper) http.RoundTripper {
		return in.Recorder.Transport(in.Marks.Transport(sharding.Fence(next, in.Clock, m.passFor)))
	}
	config = rest.CopyConfig(config)
	config.Wrap(wrap)
	options.Client.HTTPClient = wrapClient(options.Client.HTTPClient, wrap)
	options.Cache.HTTPClient = wrapClient(options.Cache.HTTPClient, wrap)
	options.LeaderElection, options.GracefulShutdownTimeout = false, &m.shutdownTimeout
	m.hookCache(&options)
	m.config = config
	if m.Manager, err = manager.New(m.plugin.Config(config), options); err != nil {
		return err
	}

	own := wrapClient(m.GetHTTPClient(), marks.Show)
	in.Live, err = client.New(config, client.Options{
		HTTPClient: own, Scheme: m.GetScheme(), Mapper: m.GetRESTMapper(),
		FieldOwner: in.Config.Operator + ".envshard.dev",
	})
	if err != nil {
		return err
	}
	namespaces, err := metadata.NewForConfigAndClient(config, own)
	if err != nil {
		return err
	}
	in.Routes = nsroute.New(namespaces, in.Config.Profile.Keys.Route, in.Review)
	// With no health check at all, /healthz would answer 404 and fail a liveness probe.
	return errors.Join(m.AddReadyzCheck(probeName, m.Ready), m.AddHealthzCheck(probeName, healthz.Ping), m.Manager.Add(everyInstance(m.run)), m.startEvents())
}

// startEvents makes the recorder of the library's Events. NewManager calls it,
// because the manager's client can meet a write war, which raises an Event, on
// any goroutine and before Start.
func (m *shardedManager) startEvents() error {
	in := m.instance
	core, err := coreclient.NewForConfigAndClient(m.GetConfig(), m.GetHTTPClient())
	if err != nil {
		return fmt.Errorf("cannot build a client for Events: %w", err)
	}
	in.EventClient = core
	m.events = record.NewBroadcaster(record.WithCorrelatorOptions(record.CorrelatorOptions{SpamKeyFunc: spamKey}))
	m.events.StartRecordingToSink(&coreclient.EventSinkImpl{Interface: core.Events("")})
	in.Events = m.events.NewRecorder(m.GetScheme(), corev1.EventSource{Component: in.Config.Operator, Host: in.Config.Host})
	return nil
}

// spamKey gives each reason a rate limit of its own. By default all the Warnings
// of an object share one, and a frequent Warning would crowd out a rare one.
func spamKey(event *corev1.Event) string {
	object := event.InvolvedObject
	return path.Join(object.Kind, object.Namespace, object.Name, string(object.UID), event.Reason)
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

// hookCache puts the feeds under the author's cache, and the reader over it.
func (m *shardedManager) hookCache(options *manager.Options) {
	in, newCache, newClient := m.instance, options.NewCache, options.NewClient
	if in.PlainCache = newCache == nil; in.PlainCache {
		newCache = cache.New
	}
	options.NewCache = func(config *rest.Config, options cache.Options) (_ cache.Cache, err error) {
		config, options.HTTPClient = rest.CopyConfig(config), wrapClient(options.HTTPClient, marks.Show)
		config.Wrap(marks.Show)
		in.Marks.KeepThroughTransforms(&options)
		if err := in.Feeds.Install(config, &options); err != nil {
			return nil, err
		}
		in.Cache, err = newCache(config, options)
		return in.Marks.Cache(m.limit.Guard(in.Reader(), options, driver.InEventHandler)), err
	}
	if newClient == nil {
		newClient = client.New
	}
	options.NewClient = func(config *rest.Config, options client.Options) (client.Client, error) {
		c, err := newClient(config, options)
		return in.Client(c), err
	}
}
