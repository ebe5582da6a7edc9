// Package scope ties per-object resources to the time for which an instance
// has an object.
package scope

import (
	"context"
	"sync"

	"k8s.io/apimachinery/pkg/types"
)

// A Scope stands for one object in one controller, from its first reconcile
// until it is finalized, deleted or released.
type Scope struct {
	// UID identifies the object.
	UID types.UID
	// Enqueue asks for another reconcile of the object. It does not block.
	Enqueue func()

	mu       sync.Mutex
	ended    bool
	cleanups []func()
}

// OnEnd arranges for cleanup to run once, when the scope ends. If it has ended
// already, cleanup runs before OnEnd returns, so call it with no lock held.
func (s *Scope) OnEnd(cleanup func()) {
	s.mu.Lock()
	ended := s.ended
	if !ended {
		s.cleanups = append(s.cleanups, cleanup)
	}
	s.mu.Unlock()
	if ended {
		cleanup()
	}
}

// End runs the cleanups. Later calls do nothing.
func (s *Scope) End() {
	s.mu.Lock()
	cleanups := s.cleanups
	s.ended, s.cleanups = true, nil
	s.mu.Unlock()
	for _, cleanup := range cleanups {
		cleanup()
	}
}

// Key is the context key under which a reconcile's context holds its *Scope.
type Key struct{}

// From returns the scope of the reconcile that ctx belongs to, or nil.
func From(ctx context.Context) *Scope {
	s, _ := ctx.Value(Key{}).(*Scope)
	return s
}
