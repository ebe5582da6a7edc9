package shadow

import (
	"context"
	"fmt"
	"net/http"
	"runtime/debug"
	"slices"
	"strconv"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"envshard.dev/envshard/controller/internal/scope"
	"envshard.dev/envshard/internal/shadowapi"
)

// A call is one run of the author's code.
type call struct {
	id   string
	gate *Gate
	// wrote has the names of the objects that it has written, of whatever kind.
	wrote sync.Map
}

type callKey struct{}

// callFrom returns nil outside a reconcile.
func callFrom(ctx context.Context) *call {
	c, _ := ctx.Value(callKey{}).(*call)
	return c
}

// reconcileOnce gives an object its turn, and tells the command how that went.
func (g *Gate) reconcileOnce(ctx context.Context, key client.ObjectKey) {
	var result *shadowapi.Reconciled
	// Production goes on writing, so a conflict says nothing about this build.
	// The command keeps only the writes of the try that it is told of.
	err := retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		object, err := g.cached(ctx, key)
		if err != nil {
			return err
		}
		if result == nil {
			result = &shadowapi.Reconciled{Controller: g.name, Object: identify(g.kind, client.ObjectKeyFromObject(object))}
			if _, again := g.seen.LoadOrStore(result.Object, true); again {
				result = nil
				return nil
			}
		}
		result.ID = strconv.FormatInt(g.shadow.lastID.Add(1), 10)
		return g.invoke(context.WithValue(ctx, callKey{}, &call{id: result.ID, gate: g}), object)
	})
	if result == nil {
		if client.IgnoreNotFound(err) != nil {
			log.FromContext(ctx).Error(err, "Cannot read a chosen object")
		}
		return
	}
	if err != nil {
		result.Error = err.Error()
	}
	if err := g.shadow.report(g.life, shadowapi.Report{Reconciled: result}); err != nil {
		g.shadow.update(func() { g.unreported = err })
	}
}

func (g *Gate) invoke(ctx context.Context, object client.Object) (err error) {
	// The scope outlasts the reconcile, or the informer pool would list anew for each object.
	s := &scope.Scope{UID: object.GetUID(), Enqueue: func() {}}
	context.AfterFunc(g.life, s.End)
	ctx = context.WithValue(ctx, scope.Key{}, s)
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v", cause)
			log.FromContext(ctx).Error(err, "A reconcile panicked", "stack", string(debug.Stack()))
		}
	}()
	switch {
	case g.hooks.Ordinary != nil:
		_, err = g.hooks.Ordinary.Reconcile(ctx, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(object)})
	case g.hooks.Finalize != nil && object.GetDeletionTimestamp() != nil:
		_, err = g.hooks.Finalize(ctx, object)
	default:
		_, err = g.hooks.Reconcile(ctx, object)
	}
	return err
}

// Transport tells the proxy which reconcile makes a request, and notes what that wrote.
func Transport(next http.RoundTripper) http.RoundTripper { return transport{next} }

type transport struct{ next http.RoundTripper }

func (t transport) RoundTrip(request *http.Request) (*http.Response, error) {
	c := callFrom(request.Context())
	if c == nil {
		return t.next.RoundTrip(request)
	}
	request = request.Clone(request.Context())
	request.Header.Set(shadowapi.ReconcileHeader, c.id)
	response, err := t.next.RoundTrip(request)
	if err == nil {
		for _, name := range response.Header.Values(shadowapi.WroteHeader) {
			c.wrote.Store(name, true)
		}
	}
	return response, err
}

// Reader returns the cache for the author's use. No watch shows a dry run, so a
// reconcile's Get of what it has written goes to the proxy, which remembers.
func (s *Shadow) Reader() cache.Cache { return reader{s.Cache, s} }

type reader struct {
	cache.Cache
	shadow *Shadow
}

func (r reader) Get(ctx context.Context, key client.ObjectKey, object client.Object, options ...client.GetOption) error {
	c := callFrom(ctx)
	if c == nil {
		return r.Cache.Get(ctx, key, object, options...)
	}
	if _, wrote := c.wrote.Load(key.Name); !wrote {
		// As in production, a child that the cache misses is looked for on the server.
		if err := r.Cache.Get(ctx, key, object, options...); !apierrors.IsNotFound(err) || !c.gate.hasChild(object) {
			return err
		}
	}
	return r.shadow.Live.Get(ctx, key, object, options...)
}

func (g *Gate) hasChild(object client.Object) bool {
	wanted, _ := apiutil.GVKForObject(object, g.scheme) // The cache has found its kind.
	g.shadow.mu.Lock()
	defer g.shadow.mu.Unlock()
	// Children holds for all the controllers of a kind.
	return slices.ContainsFunc(g.shadow.gates, func(peer *Gate) bool {
		return peer.kind == g.kind && slices.ContainsFunc(peer.shape.Children, func(child client.Object) bool {
			gvk, _ := apiutil.GVKForObject(child, g.scheme)
			return gvk.GroupKind() == wanted.GroupKind()
		})
	})
}
