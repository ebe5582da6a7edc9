package trigger

import (
	"time"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"envshard.dev/envshard/internal/telemetry"
)

// A Queue is a controller's.
type Queue = workqueue.TypedRateLimitingInterface[reconcile.Request]

// Wrap returns a queue that notes why each request is added to next. It hands out only
// the requests that admit accepts, and the controller never counts the others. It is a
// priority queue if next is.
func (l *Ledger) Wrap(next Queue, admit func(reconcile.Request) bool) Queue {
	l.mu.Lock()
	defer l.mu.Unlock()
	_, l.complete = next.(priorityqueue.PriorityQueue[reconcile.Request])
	return wrap(&queue{Queue: next, ledger: l, admit: admit})
}

// Because returns a queue for a source whose requests all have one reason. q is the
// one that the controller gave that source.
func (l *Ledger) Because(reason string, q Queue) Queue {
	return wrap(&queue{Queue: q, ledger: l, reason: reason})
}

func wrap(q *queue) Queue {
	if next, ok := q.Queue.(priorityqueue.PriorityQueue[reconcile.Request]); ok {
		return prioritized{q, next}
	}
	return q
}

type queue struct {
	Queue
	ledger *Ledger
	// reason is empty if it must be found for each request.
	reason string
	admit  func(reconcile.Request) bool
}

// note comes before the request is added, or a worker could take that first.
func (q *queue) note(key Key, wait time.Duration, limited bool) {
	l := q.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	switch waits := (wait > 0 || limited) && l.notes[key].requeueing; {
	case q.reason != "":
		l.add(key, telemetry.Trigger{Reason: q.reason})
	case waits && limited:
		l.addLater(key, Retry, 0)
	case waits:
		l.addLater(key, Timer, wait)
	default:
		l.add(key, l.explain(key))
	}
}

func (q *queue) Add(request reconcile.Request) {
	q.note(request.NamespacedName, 0, false)
	q.Queue.Add(request)
}

func (q *queue) AddAfter(request reconcile.Request, wait time.Duration) {
	q.note(request.NamespacedName, wait, false)
	q.Queue.AddAfter(request, wait)
}

func (q *queue) AddRateLimited(request reconcile.Request) {
	q.note(request.NamespacedName, 0, true)
	q.Queue.AddRateLimited(request)
}

func (q *queue) Get() (reconcile.Request, bool) {
	for {
		if request, shutdown := q.Queue.Get(); shutdown || q.handsOut(request) {
			return request, shutdown
		}
	}
}

// handsOut ends a request that is not admitted, as the controller ends one that succeeds.
func (q *queue) handsOut(request reconcile.Request) bool {
	if q.admit == nil || q.admit(request) {
		return true
	}
	q.Forget(request)
	q.Done(request)
	return false
}

type prioritized struct {
	*queue
	next priorityqueue.PriorityQueue[reconcile.Request]
}

func (q prioritized) AddWithOpts(options priorityqueue.AddOpts, requests ...reconcile.Request) {
	for _, request := range requests {
		q.note(request.NamespacedName, options.After, options.RateLimited)
	}
	q.next.AddWithOpts(options, requests...)
}

func (q prioritized) GetWithPriority() (reconcile.Request, int, bool) {
	for {
		if request, priority, shutdown := q.next.GetWithPriority(); shutdown || q.handsOut(request) {
			return request, priority, shutdown
		}
	}
}
