package tokencache

import (
	"context"
	"errors"
	"time"
)

var errExpired = errors.New("the token expired as soon as it arrived: check the issuer's clock and this machine's")

// Get returns the token for key, and calls fetch if there is none or it is due
// for a refresh. Callers of one key share one call of fetch.
//
// After a failed fetch, Get does not call it again before [Result.Next], and
// does not wait for that time either. Meanwhile it serves the old token while
// that is valid, and otherwise returns fetch's error.
func (c *Cache[T]) Get(ctx context.Context, key Key, fetch func(context.Context) (Token[T], error)) (Result[T], error) {
	inputs := key.digest()
	for first := true; ; first = false {
		var (
			place  slot
			e      *entry[T]
			next   step
			flight chan struct{}
			result Result[T]
			err    error
		)
		c.update(ctx, key.Name, func(s slot, found *entry[T]) {
			place, e = s, found
			now := time.Now()
			switch next = e.next(inputs, now); next {
			case answer:
				result, err = e.result(inputs, now)
			case lead:
				e.flight = make(chan struct{})
			}
			flight = e.flight
		})
		if first {
			c.metrics.requested(next == answer && err == nil)
		}

		switch next {
		case answer:
			return result, err
		case lead:
			return c.lead(ctx, place, e, inputs, flight, fetch)
		}
		select {
		case <-flight:
		case <-ctx.Done():
			return Result[T]{Next: time.Now()}, ctx.Err()
		}
	}
}

// lead runs fetch for everyone who waits on flight. If the entry has left the cache
// or [Cache.Put] has replaced it meanwhile, the result goes to this caller and is kept nowhere.
func (c *Cache[T]) lead(ctx context.Context, s slot, e *entry[T], inputs digest, flight chan struct{}, fetch func(context.Context) (Token[T], error)) (Result[T], error) {
	// Deferred, because controller-runtime recovers from a reconciler's panic.
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if e.flight == flight {
			e.flight = nil
		}
		close(flight)
	}()

	token, err := fetch(ctx)
	token = token.withDefaults()
	now := time.Now()
	if err == nil && !now.Before(token.Expiry) {
		err = errExpired
	}
	c.metrics.fetched(err == nil)
	if err != nil && errors.Is(ctx.Err(), context.Canceled) {
		// The caller left, which says nothing about the issuer: a waiter takes over.
		return Result[T]{Next: now}, err
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if e.flight != flight {
		e = &entry[T]{}
	}
	if err != nil {
		e.fail(inputs, err, now)
	} else {
		e.store(s, inputs, token)
		if !e.refreshAt.After(now) {
			// The issuer has no newer token yet, so go by the time that this one has left.
			e.refreshAt = refreshTime(s, now, token.Expiry)
		}
		e.refreshAt = later(e.refreshAt, now.Add(minRefresh))
	}
	return e.result(inputs, now)
}
