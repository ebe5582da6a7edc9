// Package concurrent has the small tools by which an instance's goroutines share lists and wake each other.
package concurrent

import (
	"slices"
	"sync"
	"sync/atomic"

	"k8s.io/utils/ptr"
)

// A List suits items that seldom change, since it is read without a lock. Its zero value is empty.
type List[T any] struct {
	mu    sync.Mutex
	items atomic.Pointer[[]T]
}

// All returns a slice that is never changed.
func (l *List[T]) All() []T { return ptr.Deref(l.items.Load(), nil) }

// Find returns the first item that is wanted, or the zero value.
func (l *List[T]) Find(wanted func(T) bool) (item T) {
	all := l.All()
	if i := slices.IndexFunc(all, wanted); i >= 0 {
		return all[i]
	}
	return item
}

func (l *List[T]) Add(item T) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.items.Store(new(append(slices.Clip(l.All()), item)))
}

func (l *List[T]) Remove(unwanted func(T) bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.items.Store(new(slices.DeleteFunc(slices.Clone(l.All()), unwanted)))
}
