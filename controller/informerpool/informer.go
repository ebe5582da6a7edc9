package informerpool

import (
	"context"
	"errors"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"envshard.dev/envshard/controller/internal/scope"
)

// syncTimeout bounds how long a slow first list can hold workers.
const syncTimeout = 5 * time.Second

var (
	errSyncing = errors.New("its first list is still running")
	errStopped = errors.New("the object was released or the manager has stopped")
)

// A source is what one informer covers.
type source struct {
	kind      schema.GroupVersionKind
	namespace string
}

func (t Target) source() source { return source{t.Kind, t.Namespace} }

// An informer holds one source's objects, and knows whom to tell of a change.
type informer struct {
	stop    context.CancelFunc
	stopped <-chan struct{}
	// settled is closed once err has a value, be it nil.
	settled chan struct{}

	mu sync.RWMutex
	// err is why objects cannot be trusted.
	err error
	// The objects are never changed in place, only replaced.
	objects map[types.NamespacedName]*unstructured.Unstructured
	// subscribers are listed by the name they watch, "" for all names.
	// Invariant: no set is empty.
	subscribers map[string]map[*scope.Scope]struct{}
}

func (i *informer) subscribe(name string, owner *scope.Scope) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.subscribers[name] == nil {
		i.subscribers[name] = map[*scope.Scope]struct{}{}
	}
	i.subscribers[name][owner] = struct{}{}
}

func (i *informer) unsubscribe(name string, owner *scope.Scope) (last bool) {
	i.mu.Lock()
	defer i.mu.Unlock()
	delete(i.subscribers[name], owner)
	if len(i.subscribers[name]) == 0 {
		delete(i.subscribers, name)
	}
	return len(i.subscribers) == 0
}

// await returns the informer's state, once it has one.
func (i *informer) await(ctx context.Context) error {
	select {
	case <-i.settled:
	case <-i.stopped:
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(syncTimeout):
		// From here on nobody waits, and everyone is enqueued when the list ends.
		i.mu.Lock()
		i.settle(errSyncing)
		i.mu.Unlock()
	}
	select {
	case <-i.stopped:
		return errStopped
	default:
	}
	i.mu.RLock()
	defer i.mu.RUnlock()
	return i.err
}

// settle sets the first state, and reports whether this was it.
func (i *informer) settle(err error) bool {
	select {
	case <-i.settled:
		return false
	default:
		i.err = err
		close(i.settled)
		return true
	}
}

// report records how an attempt to list and watch went, and says whether that
// is news. Subscribers hear only of news, so a lasting failure is quiet.
func (i *informer) report(err error) (news bool) {
	i.mu.Lock()
	if i.settle(err) {
		// Those who subscribed so far are in await, or about to be.
		i.mu.Unlock()
		return err != nil
	}
	// An outage leaves a cache as good as it was. A refusal does not.
	if cause(err) == cause(i.err) && !errors.Is(i.err, errSyncing) || i.err == nil && cause(err) == causeOther {
		i.mu.Unlock()
		return false
	}
	i.err = err
	var owners []*scope.Scope
	for name := range i.subscribers {
		owners = i.appendSubscribers(owners, name)
	}
	i.mu.Unlock()
	enqueue(owners)
	return true
}

func (i *informer) appendSubscribers(owners []*scope.Scope, name string) []*scope.Scope {
	for owner := range i.subscribers[name] {
		owners = append(owners, owner)
	}
	return owners
}

// enqueue calls into the controller, so no lock may be held.
func enqueue(owners []*scope.Scope) {
	for _, owner := range owners {
		owner.Enqueue()
	}
}
