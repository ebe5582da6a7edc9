package controller

import (
	"errors"
	"net/http"

	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"envshard.dev/envshard/controller/internal/feed"
	"envshard.dev/envshard/controller/internal/nsroute"
	"envshard.dev/envshard/controller/internal/steward"
	"envshard.dev/envshard/sharding"
)

// probeName names the library's check under /readyz and /healthz.
const probeName = "envshard"

// assemble makes controller-runtime's manager, with the fence in its transport.
func (m *shardedManager) assemble(config *rest.Config, options manager.Options) (err error) {
	in := m.instance
	if c := options.Client.Cache; in.Partitioned && c != nil && ptr.Deref(c.EnableReadYourWritesConsistency, false) {
		return errors.New("EnableReadYourWritesConsistency would wait for objects that a partitioned cache never gets: turn it off, or use the full cache")
	}
	wrap := func(next http.RoundTripper) http.RoundTripper {
		return in.Recorder.Transport(sharding.Fence(feed.Transport(next), in.Clock))
	}
	config = rest.CopyConfig(config)
	config.Wrap(wrap)
	options.Client.HTTPClient = wrapClient(options.Client.HTTPClient, wrap)
	options.Cache.HTTPClient = wrapClient(options.Cache.HTTPClient, wrap)
	options.LeaderElection = false
	m.hookCache(&options)
	if m.Manager, err = manager.New(config, options); err != nil {
		return err
	}

	in.Live, err = client.New(config, client.Options{
		HTTPClient: m.GetHTTPClient(), Scheme: m.GetScheme(), Mapper: m.GetRESTMapper(),
		FieldOwner: in.Config.Operator + ".envshard.dev",
	})
	if err != nil {
		return err
	}
	namespaces, err := metadata.NewForConfigAndClient(config, m.GetHTTPClient())
	if err != nil {
		return err
	}
	in.Routes = nsroute.New(namespaces, in.Config.Profile.Keys.Route, in.Review)
	// A manager with no check at all answers 404, which a liveness probe takes for death.
	return errors.Join(m.AddReadyzCheck(probeName, m.Ready), m.AddHealthzCheck(probeName, healthz.Ping))
}

func wrapClient(c *http.Client, wrap func(http.RoundTripper) http.RoundTripper) *http.Client {
	if c == nil {
		return nil
	}
	wrapped := *c
	if wrapped.Transport == nil {
		wrapped.Transport = http.DefaultTransport
	}
	wrapped.Transport = wrap(wrapped.Transport)
	return &wrapped
}

// hookCache puts the feeds under the author's cache, and the reader over it.
func (m *shardedManager) hookCache(options *manager.Options) {
	in, newCache, newClient := m.instance, options.NewCache, options.NewClient
	if newCache == nil {
		newCache = cache.New
	}
	options.NewCache = func(config *rest.Config, options cache.Options) (_ cache.Cache, err error) {
		options.NewInformer = in.Feeds.Informers(options.Scheme, options.NewInformer)
		in.Cache, err = newCache(config, options)
		return in.Reader(), err
	}
	if newClient == nil {
		newClient = client.New
	}
	options.NewClient = func(config *rest.Config, options client.Options) (client.Client, error) {
		c, err := newClient(config, options)
		return steward.Client(c), err
	}
}
