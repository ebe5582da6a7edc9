// Package trigger remembers why each request is in a controller's queue.
//
// A queue holds only names. So [Ledger.Wrap] stands in front of it and sees each
// request as it is added, and [Ledger.Informer] sees which events the controller's
// handlers are working on at that moment.
package trigger

import (
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"envshard.dev/envshard/internal/telemetry"
)

// The reasons, besides those of a watch's events. docs/telemetry.md explains each.
const (
	Acquired  = "acquired"
	Resumed   = "resumed"
	Timer     = "timer"
	Retry     = "retry"
	Source    = "source"
	Forwarded = "forwarded"
	Pooled    = "pooled object changed"
	Repeat    = "repeat"
	Unknown   = "unknown"
)

const (
	// maxTriggers is how many are kept for one request: the first ones.
	maxTriggers = 8
	// maxCopies is how many waiting triggers keep their object's copies. The cache has
	// dropped those, so a long queue would otherwise hold a second cache.
	maxCopies = 1024
)

// A Key is a request's name.
type Key = types.NamespacedName

// A Ledger has the triggers of one controller's requests. Its zero value works, and it
// is safe for concurrent use.
type Ledger struct {
	// Kind is the one that the requests name, if there is one. Set it before use.
	Kind schema.GroupKind

	mu    sync.Mutex
	notes map[Key]note
	// largest is the most that notes has held, and copies counts the triggers in it that have any.
	largest, copies int
	// putOff has the keys for which PutBack awaits a call.
	putOff map[Key]struct{}
	// handling has the events that handlers are working on now.
	handling []*event
	// complete says that every request passes the ledger, and that the queue drops a
	// key's timer when it hands the key out, as the priority queue does.
	complete bool
}

// A note is why one key is in the queue.
type note struct {
	triggers []telemetry.Trigger
	// later is Timer or Retry, or empty. due is zero if only the queue's rate limiter knows it.
	later string
	due   time.Time
	// requeueing says that the controller is about to put the key back.
	requeueing bool
	// unqueued says that the key is not in the queue after all: see [Ledger.PutBack].
	unqueued bool
}

// Note gives the reason for a request that is about to be added.
func (l *Ledger) Note(key Key, triggers ...telemetry.Trigger) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.add(key, triggers...)
}

func (l *Ledger) add(key Key, triggers ...telemetry.Trigger) {
	n := l.notes[key]
	for _, t := range triggers {
		same := func(known telemetry.Trigger) bool { return known.Reason == t.Reason && known.Object == t.Object }
		if len(n.triggers) == maxTriggers || slices.ContainsFunc(n.triggers, same) {
			continue
		}
		if l.copies >= maxCopies {
			t.Before, t.After = nil, nil
		} else if t.Before != nil {
			l.copies++
		}
		n.triggers = append(n.triggers, t)
	}
	n.unqueued = false
	l.put(key, n)
}

func (l *Ledger) put(key Key, n note) {
	if l.notes == nil {
		l.notes = map[Key]note{}
	}
	l.notes[key] = n
	l.largest = max(l.largest, len(l.notes))
}

// NoteLater is Note for a request that is to wait. A zero wait is one of unknown length.
func (l *Ledger) NoteLater(key Key, reason string, wait time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.addLater(key, reason, wait)
}

func (l *Ledger) addLater(key Key, reason string, wait time.Duration) {
	n, due := l.notes[key], time.Time{}
	if wait > 0 {
		due = time.Now().Add(wait)
	}
	// The queue keeps the earliest.
	if n.later == "" || due.Before(n.due) {
		n.later, n.due = reason, due
	}
	n.requeueing, n.unqueued = false, false
	l.put(key, n)
}

// Requeueing says that a reconcile has failed or has asked for another. The next
// request for the key that is to wait is then the controller's, and no handler's.
func (l *Ledger) Requeueing(key Key) {
	l.mu.Lock()
	defer l.mu.Unlock()
	n := l.notes[key]
	n.requeueing = true
	l.put(key, n)
}

// Has reports whether a key has been asked for since it was last taken.
func (l *Ledger) Has(key Key) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.notes[key].triggers) > 0
}

// Take returns the triggers of a request that has left the queue, and forgets them.
// There is at least one, and the first says most. hadTimer says that a request for the
// key was to wait. Even if that was not due, this one has taken its place.
func (l *Ledger) Take(key Key) (triggers []telemetry.Trigger, hadTimer bool) {
	l.mu.Lock()
	n, complete := l.remove(key), l.complete
	l.mu.Unlock()
	if n.later != "" && !time.Now().Before(n.due) {
		// With no known time, something else may have asked for the key before it was due.
		n.triggers = append(n.triggers, telemetry.Trigger{Reason: n.later, Inferred: n.due.IsZero() && len(n.triggers) > 0})
	}
	switch {
	case len(n.triggers) > 1:
		slices.SortStableFunc(n.triggers, func(a, b telemetry.Trigger) int { return vagueness(a) - vagueness(b) })
	case len(n.triggers) == 1:
	case complete:
		// It was added just as the last one left the queue, which then took its trigger.
		n.triggers = []telemetry.Trigger{{Reason: Repeat, Inferred: true}}
	default:
		n.triggers = []telemetry.Trigger{{Reason: Unknown}}
	}
	return n.triggers, n.later != ""
}

func vagueness(t telemetry.Trigger) int {
	if t.Reason == Retry && !t.Inferred {
		return -1
	}
	return slices.Index([]string{Resumed, Repeat, Unknown, Retry}, t.Reason)
}

// PutBack undoes Take for a request that is put off. The key may never be asked for again,
// so its triggers go when onEnd calls back, unless it is in the queue by then. That is arranged
// once, however often it is put off.
func (l *Ledger) PutBack(key Key, triggers []telemetry.Trigger, onEnd func(func())) {
	l.mu.Lock()
	last, noted := l.notes[key]
	l.add(key, triggers...)
	if n := l.notes[key]; !noted || last.unqueued {
		n.unqueued = true
		l.put(key, n)
	}
	_, arranged := l.putOff[key]
	if l.putOff == nil {
		l.putOff = map[Key]struct{}{}
	}
	l.putOff[key] = struct{}{}
	l.mu.Unlock()
	if !arranged {
		onEnd(func() {
			l.mu.Lock()
			defer l.mu.Unlock()
			if delete(l.putOff, key); l.notes[key].unqueued {
				l.remove(key)
			}
		})
	}
}

func (l *Ledger) remove(key Key) note {
	n := l.notes[key]
	delete(l.notes, key)
	for _, t := range n.triggers {
		if t.Before != nil {
			l.copies--
		}
	}
	// A map keeps the room of what has left it, and at the start every object is queued.
	if l.largest > 1024 && len(l.notes) < l.largest/8 {
		l.notes, l.largest = maps.Collect(maps.All(l.notes)), len(l.notes)
	}
	return n
}
