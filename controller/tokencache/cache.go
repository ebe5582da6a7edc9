// Package tokencache keeps short-lived tokens for the objects that an operator
// reconciles.
//
// A token belongs to the object whose reconcile asked for it. No other object
// can see it, and it goes when that object is finalized, deleted or released.
// A token asked for outside a reconcile belongs to no object, and goes only
// when the cache is full.
//
// The cache lives in one process and refreshes nothing in the background: a
// reconciler comes back at [Result.Next]. It never revokes a token.
package tokencache

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"go.opentelemetry.io/otel/metric"

	"envshard.dev/envshard/controller/internal/scope"
)

const defaultSize = 10_000

// Options configure a [Cache]. The zero value works.
type Options struct {
	// Name tells this cache's metrics from another's. The default is "default".
	Name string
	// Size is the most tokens to keep, 10,000 by default. Beyond it, the least
	// recently used goes.
	Size int
	// MeterProvider receives the metrics. By default they are served on
	// controller-runtime's /metrics.
	MeterProvider metric.MeterProvider
}

// A Cache holds tokens of type T. It is safe for concurrent use.
type Cache[T any] struct {
	metrics *metrics

	// mu guards what follows, and every entry. It is never held during a fetch.
	mu      sync.Mutex
	entries *simplelru.LRU[slot, *entry[T]]
	// names lists each object's entries, so that its end needs no scan.
	// Invariant: a scope is here for exactly as long as its hook is pending.
	names map[*scope.Scope]map[string]struct{}
}

// A slot is the place of one token. Its owner is nil outside a reconcile.
type slot struct {
	owner *scope.Scope
	name  string
}

// New returns an empty cache.
func New[T any](options Options) (*Cache[T], error) {
	metrics, err := newMetrics(options.MeterProvider, cmp.Or(options.Name, "default"))
	if err != nil {
		return nil, fmt.Errorf("cannot create the token cache's metrics: %w", err)
	}
	c := &Cache[T]{metrics: metrics, names: map[*scope.Scope]map[string]struct{}{}}
	c.entries, err = simplelru.NewLRU(cmp.Or(options.Size, defaultSize), func(s slot, _ *entry[T]) {
		delete(c.names[s.owner], s.name)
		metrics.resize(-1)
	})
	if err != nil {
		return nil, fmt.Errorf("the token cache's Size is %d: make it positive, or 0 for the default", options.Size)
	}
	return c, nil
}

// Put stores a token that was obtained elsewhere, such as one that the
// object's previous owner left in a Secret. It replaces whatever the cache has
// under the key's name, and is refreshed like any other.
func (c *Cache[T]) Put(ctx context.Context, key Key, token Token[T]) {
	c.update(ctx, key.Name, func(s slot, e *entry[T]) {
		*e = entry[T]{}
		e.store(s, key.digest(), token.withDefaults())
	})
}

// Last returns the latest token under name, even if it has expired or was made
// from other inputs. It is for cleanup, which has to know what to revoke.
func (c *Cache[T]) Last(ctx context.Context, name string) (Token[T], bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e, ok := c.entries.Peek(slot{scope.From(ctx), name})
	if !ok || e.token == nil {
		return Token[T]{}, false
	}
	return *e.token, true
}

// Forget drops the token under name, for example after a server has refused it.
func (c *Cache[T]) Forget(ctx context.Context, name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries.Remove(slot{scope.From(ctx), name})
}

// update calls change, under the lock, on the entry of ctx's object, which it
// creates if need be.
func (c *Cache[T]) update(ctx context.Context, name string, change func(slot, *entry[T])) {
	s := slot{scope.From(ctx), name}

	c.mu.Lock()
	_, hooked := c.names[s.owner]
	if !hooked {
		c.names[s.owner] = map[string]struct{}{}
	}
	e, ok := c.entries.Get(s)
	if !ok {
		e = &entry[T]{}
		c.names[s.owner][name] = struct{}{}
		if c.entries.Add(s, e) {
			c.metrics.evicted("capacity")
		}
		c.metrics.resize(1)
	}
	change(s, e)
	c.mu.Unlock()

	if !hooked && s.owner != nil {
		s.owner.OnEnd(func() { c.release(s.owner) })
	}
}

func (c *Cache[T]) release(owner *scope.Scope) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for name := range c.names[owner] {
		c.entries.Remove(slot{owner, name})
		c.metrics.evicted("released")
	}
	delete(c.names, owner)
}
