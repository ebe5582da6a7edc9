// Package informerpool watches other objects on behalf of the object being
// reconciled, for kinds that an operator learns of only at run time.
//
// Informers are shared, one for each kind and namespace, and stop with their
// last user. An object stops being a user when it is finalized, deleted or
// released. As with any informer, what the pool returns may lag behind the API
// server.
package informerpool

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/go-logr/logr"
	"go.opentelemetry.io/otel/metric"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"envshard.dev/envshard/controller/internal/scope"
)

// Options configure a [Pool]. The zero value works.
type Options struct {
	// Selector limits every informer to objects with these labels. To the pool,
	// any other object does not exist: only a live read can tell one that lost
	// its label from one that was deleted.
	Selector labels.Selector
	// MeterProvider receives the metrics. By default they are served on
	// controller-runtime's /metrics.
	MeterProvider metric.MeterProvider
}

// A Target is something to watch.
type Target struct {
	Kind schema.GroupVersionKind
	// Namespace is empty for a cluster-scoped kind, or for all namespaces.
	Namespace string
	// Name is empty for every object of the kind.
	Name string
}

// A Pool shares informers among objects. It is safe for concurrent use.
type Pool struct {
	client   dynamic.Interface
	mapper   meta.RESTMapper
	scheme   *runtime.Scheme
	selector string
	log      logr.Logger
	metrics  *metrics

	// ctx is the parent of every informer's, and ends with the manager.
	ctx context.Context

	// mu guards what follows. It is taken before any informer's.
	mu sync.Mutex
	// Invariant: an informer is here, and runs, exactly while a target in
	// watches needs it.
	informers map[source]*informer
	// Invariant: a scope is here for exactly as long as its hook is pending.
	watches map[*scope.Scope]map[Target]struct{}
}

// New returns a pool that uses the manager's connection and stops with it.
func New(mgr manager.Manager, options Options) (*Pool, error) {
	dynamicClient, err := dynamic.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return nil, fmt.Errorf("cannot create the informer pool's client: %w", err)
	}
	metrics, err := newMetrics(options.MeterProvider)
	if err != nil {
		return nil, fmt.Errorf("cannot create the informer pool's metrics: %w", err)
	}
	ctx, stop := context.WithCancel(context.Background())
	p := &Pool{
		client:    dynamicClient,
		mapper:    mgr.GetRESTMapper(),
		scheme:    mgr.GetScheme(),
		log:       mgr.GetLogger().WithName("informerpool"),
		metrics:   metrics,
		ctx:       ctx,
		informers: map[source]*informer{},
		watches:   map[*scope.Scope]map[Target]struct{}{},
	}
	if options.Selector != nil {
		p.selector = options.Selector.String()
	}
	if err := mgr.Add(stopper(stop)); err != nil {
		return nil, fmt.Errorf("cannot add the informer pool to the manager: %w", err)
	}
	return p, nil
}

// Watch declares all that the object being reconciled depends on. The object is
// enqueued whenever one of the targets changes. Targets of an earlier call that
// are not named again are dropped, so a reconciler never has to unwatch.
//
// The reader serves the targets from memory, as typed or unstructured objects.
//
// If a kind cannot be watched, Watch returns the cause at once, fit for
// apierrors.IsForbidden and meta.IsNoMatchError. The pool goes on trying, and
// enqueues the object when that changes, so there is no need to requeue.
func (p *Pool) Watch(ctx context.Context, targets ...Target) (client.Reader, error) {
	owner := scope.From(ctx)
	if owner == nil {
		return nil, errors.New("the informer pool needs the context of a reconcile: pass that on, and register the controller with controller.Complete")
	}
	wanted := make(map[Target]struct{}, len(targets))
	for _, target := range targets {
		if target.Kind.Kind == "" || target.Kind.Version == "" {
			return nil, fmt.Errorf("cannot watch %q: a Target needs a kind and a version", target.Kind)
		}
		wanted[target] = struct{}{}
	}

	r := &reader{scheme: p.scheme}
	p.mu.Lock()
	_, hooked := p.watches[owner]
	p.replace(owner, wanted)
	for _, target := range targets {
		r.views = append(r.views, view{target, p.informers[target.source()]})
	}
	p.mu.Unlock()
	if !hooked {
		owner.OnEnd(func() { p.release(owner) })
	}

	for _, view := range r.views {
		if err := view.informer.await(ctx); err != nil {
			return nil, fmt.Errorf("cannot watch %s: %w", view.Kind.GroupKind(), err)
		}
	}
	return r, nil
}

// replace adds before it removes, so that an informer which the old and the new
// targets share keeps running.
func (p *Pool) replace(owner *scope.Scope, wanted map[Target]struct{}) {
	current := p.watches[owner]
	p.watches[owner] = wanted
	for target := range wanted {
		if _, ok := current[target]; ok {
			continue
		}
		source := target.source()
		if p.informers[source] == nil {
			p.informers[source] = p.start(source)
			p.metrics.add(p.metrics.informers, source, 1)
		}
		p.informers[source].subscribe(target.Name, owner)
		p.metrics.add(p.metrics.watches, source, 1)
	}
	for target := range current {
		if _, ok := wanted[target]; ok {
			continue
		}
		source := target.source()
		p.metrics.add(p.metrics.watches, source, -1)
		if informer := p.informers[source]; informer.unsubscribe(target.Name, owner) {
			informer.stop()
			delete(p.informers, source)
			p.metrics.add(p.metrics.informers, source, -1)
		}
	}
}

func (p *Pool) release(owner *scope.Scope) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.replace(owner, nil)
	delete(p.watches, owner)
}

// A stopper is the pool's Runnable. Every instance needs it, not only a leader.
type stopper context.CancelFunc

func (stop stopper) Start(ctx context.Context) error {
	<-ctx.Done()
	stop()
	return nil
}

func (stopper) NeedLeaderElection() bool { return false }
