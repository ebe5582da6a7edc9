package main

import (
	"container/heap"
	"context"
	"maps"
	"sort"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/retry"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

type allocator interface{ allocate() int }

type counter struct{ next int }

func (c *counter) allocate() int {
	c.next++ // want shared-state state
	return c.next
}

type store[V any] struct{ items map[string]V }

func (s *store[V]) put(key string, value V) {
	s.items[key] = value // want shared-state state
}

var (
	order        []string
	leadingSince int
)

type state struct {
	allocator allocator
	names     map[string]bool
	seen      *sync.Map
	total     atomic.Int64
	set       sets.Set[string]
	generic   store[int]
	defaults  settings
	first     *string
	work      chan string
	ports     []*port
	free      chan int
	waiting   backlog
	attempt   func() error
}

// A backlog is written only by way of container/heap.
type backlog struct {
	sort.IntSlice
}

func (b *backlog) Push(x any) { b.IntSlice = append(b.IntSlice, x.(int)) } // want shared-state state
func (b *backlog) Pop() any   { return nil }

func countedAttempt() func() error {
	attempts := 0
	return func() error {
		attempts++ // want shared-state state
		return nil
	}
}

type port struct{ taken bool }

type settings struct {
	replicas int
	labels   map[string]string
}

type scope struct{ parent *state }

func (r *state) Reconcile(_ context.Context, req ctrl.Request) (ctrl.Result, error) {
	r.generic.put(req.Name, r.allocator.allocate())
	r.names[req.Name] = true                         // want shared-state state
	delete(r.names, req.Namespace)                   // want shared-state state
	order = append(order, req.Name)                  // want shared-state state
	r.seen.Store(req.Name, true)                     // want shared-state state
	kept, _ := r.seen.LoadOrStore(req.Name, &port{}) // want shared-state state
	kept.(*port).taken = true                        // want shared-state state
	r.total.Add(1)                                   // want shared-state state
	r.set.Insert(req.Name)                           // want shared-state state
	r.work <- req.Name                               // want shared-state state
	heap.Push(&r.waiting, <-r.free)                  // want shared-state state
	_ = retry.RetryOnConflict(retry.DefaultRetry, r.attempt)
	if r.first == nil {
		r.first = &req.Name // want shared-state state
	}
	for _, p := range r.ports {
		p.taken = true // want shared-state state
	}
	shallow := r.defaults
	maps.Copy(shallow.labels, map[string]string{"name": req.Name}) // want shared-state state
	return ctrl.Result{}, retry.RetryOnConflict(retry.DefaultRetry, scope{r}.grow)
}

func (s scope) grow() error {
	s.parent.defaults.replicas++ // want shared-state state
	return nil
}

type table struct{ rows []int }

// A reader writes nothing, but reads what another controller, a Runnable and a goroutine of the leader write.
type reader struct {
	known  map[string]bool
	prices *table
}

func (r *reader) Reconcile(_ context.Context, req ctrl.Request) (ctrl.Result, error) {
	if r.known[req.Name] { // want shared-state reader
		return ctrl.Result{Priority: &r.prices.rows[0]}, nil // want shared-state reader
	}
	println(leadingSince) // want shared-state reader
	return ctrl.Result{}, nil
}

// A serial allocates in the cluster, one reconcile at a time.
type serial struct {
	client.Client
	mu sync.Mutex
}

func (r *serial) Reconcile(ctx context.Context, _ ctrl.Request) (ctrl.Result, error) {
	r.mu.Lock() // want shared-state serial
	defer r.mu.Unlock()
	return ctrl.Result{}, r.Create(ctx, &corev1.Service{})
}

type typed struct{ last string }

func (r *typed) Reconcile(_ context.Context, page *corev1.ConfigMap) (ctrl.Result, error) {
	r.last = page.Name // want shared-state typed
	return ctrl.Result{}, nil
}

// A wrapper calls a wrapped by way of a dependency.
type wrapper struct{ inner reconcile.Reconciler }

func (w wrapper) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	return w.inner.Reconcile(ctx, req)
}

type wrapped struct{ calls int }

func (r *wrapped) Reconcile(context.Context, *corev1.ConfigMap) (ctrl.Result, error) {
	r.calls++ // want shared-state wrapped
	return ctrl.Result{}, nil
}

// A delegate leaves its work to a reconciler that is not in the module.
type delegate struct{ foreign reconcile.Reconciler }

func (d delegate) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	return d.foreign.Reconcile(ctx, req)
}

// A zoneList is filled in every instance.
type zoneList struct{ names []string }

func (z *zoneList) Reconcile(_ context.Context, req ctrl.Request) (ctrl.Result, error) {
	z.names = append(z.names, req.Name)
	return ctrl.Result{}, nil
}

type accepted struct {
	//envshard:accept shared-state It only saves work.
	parsed map[string]int
	calls  int
}

func (r *accepted) Reconcile(_ context.Context, req ctrl.Request) (ctrl.Result, error) {
	r.parsed[req.Name] = 1 // want shared-state accepted accepted
	r.calls++              //envshard:accept shared-state It is only logged. // want shared-state accepted accepted
	// Envshard:accept Goroutine: it only prints.
	go println(req.Name) // want goroutine accepted accepted
	return ctrl.Result{}, nil
}
