package concurrent

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// Signal wakes the reader of a channel with room for one. It does not block: a signal that is still unread will do.
func Signal(channel chan<- struct{}) {
	select {
	case channel <- struct{}{}:
	default:
	}
}

// Repeat runs a task at each signal, and at an interval unless that is zero, until ctx ends.
func Repeat(ctx context.Context, signals <-chan struct{}, interval time.Duration, task func(context.Context)) {
	for tick := time.Tick(interval); ; task(ctx) {
		select {
		case <-ctx.Done():
			return
		case <-signals:
		case <-tick:
		}
	}
}

// A Latch is set once. It can be waited for, and tested cheaply.
type Latch struct {
	done  chan struct{}
	once  sync.Once
	value atomic.Bool
}

func NewLatch() *Latch { return &Latch{done: make(chan struct{})} }

func (l *Latch) IsSet() bool { return l.value.Load() }

// Done is closed when the latch is set.
func (l *Latch) Done() <-chan struct{} { return l.done }

func (l *Latch) Set() {
	l.once.Do(func() {
		l.value.Store(true)
		close(l.done)
	})
}
