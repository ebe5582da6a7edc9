package shadow

import (
	"context"
	"fmt"
	"math"
	"strconv"
	"sync"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"envshard.dev/envshard/controller/internal/ownership"
	"envshard.dev/envshard/internal/shadowapi"
)

// maxRoots bounds a walk from follower to root, which an author's function can make go in a circle.
const maxRoots = 8

// A Gate is one controller's reconciler, and one of its sources. The controller
// asks for objects as it always does, so its predicates and filters apply. The gate
// makes a [job] of the first request for each chosen object, and drops the rest.
//
// No queue tells when its first requests are done, so the gate adds markers,
// which are requests without a name. The first comes back when the workers run, by
// when the sources have enqueued every object. Then one for each worker goes to the
// end of the queue. Once all workers hold one, nothing before them is under way.
type Gate struct {
	shadow     *Shadow
	scheme     *runtime.Scheme
	hooks      ownership.Hooks
	shape      ownership.Shape
	kind, root schema.GroupKind
	name       string
	workers    int
	// slots keeps later reconciles within the controller's number of workers too.
	slots chan struct{}

	// life and queue are set when the controller starts.
	life  context.Context
	queue workqueue.TypedRateLimitingInterface[reconcile.Request]
	// seen has the chosen objects that have had their turn.
	seen sync.Map
	// idle counts the workers that hold a marker. allIdle is closed at the last.
	idle    atomic.Int64
	allIdle chan struct{}

	// finished is guarded by the shadow's lock.
	finished bool
}

// NewGate returns a gate for [Shadow.Add]. The shape must have an object.
func (s *Shadow) NewGate(scheme *runtime.Scheme, hooks ownership.Hooks, shape ownership.Shape) (*Gate, error) {
	g := &Gate{shadow: s, scheme: scheme, hooks: hooks, shape: shape, allIdle: make(chan struct{})}
	for kind, object := range map[*schema.GroupKind]client.Object{&g.kind: shape.Object, &g.root: shape.Root} {
		if object == nil {
			continue
		}
		gvk, err := apiutil.GVKForObject(object, scheme)
		if err != nil {
			return nil, fmt.Errorf("cannot tell the kind of %T: %w. Add it to the manager's scheme", object, err)
		}
		*kind = gvk.GroupKind()
	}
	return g, nil
}

// Add makes the shadow wait for a gate, whose controller is built and has not started.
func (s *Shadow) Add(g *Gate, name string, workers int) {
	g.name, g.workers, g.slots = name, workers, make(chan struct{}, workers)
	s.update(func() { s.gates = append(s.gates, g) })
}

// Start implements a controller's source.
func (g *Gate) Start(ctx context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
	g.life, g.queue = ctx, queue
	queue.Add(reconcile.Request{})
	return nil
}

func (g *Gate) String() string { return "envshard" }

// Reconcile never asks for another call, whatever the author's code returns.
func (g *Gate) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	switch {
	case request == reconcile.Request{}:
		g.addMarkers()
	case request.Name == "" && request.Namespace[0] == '/':
		g.holdMarker()
	case g.wanted(ctx, request.NamespacedName, maxRoots):
		g.startJob(ctx, request.NamespacedName)
	}
	return reconcile.Result{}, nil
}

func (g *Gate) addMarkers() {
	if _, again := g.seen.LoadOrStore(reconcile.Request{}, true); again {
		return
	}
	for i := range g.workers {
		marker := reconcile.Request{NamespacedName: client.ObjectKey{Namespace: "/" + strconv.Itoa(i)}}
		if prioritized, ok := g.queue.(priorityqueue.PriorityQueue[reconcile.Request]); ok {
			prioritized.AddWithOpts(priorityqueue.AddOpts{Priority: new(math.MinInt32)}, marker)
		} else {
			g.queue.Add(marker)
		}
	}
}

func (g *Gate) holdMarker() {
	if g.idle.Add(1) == int64(g.workers) {
		close(g.allIdle)
		g.shadow.update(func() { g.finished = true })
	}
	select {
	case <-g.allIdle:
	case <-g.life.Done():
	}
}

func identify(kind schema.GroupKind, key client.ObjectKey) shadowapi.Object {
	return shadowapi.Object{Group: kind.Group, Kind: kind.Kind, Namespace: key.Namespace, Name: key.Name}
}

// isChosen also tries without the namespace. A map function may have copied its
// source's into the key of a cluster-scoped object.
func (s *Shadow) isChosen(kind schema.GroupKind, key client.ObjectKey) bool {
	return s.chosen.HasAny(identify(kind, key), identify(kind, client.ObjectKey{Name: key.Name}))
}

// wanted reports whether an object is chosen, or follows one that is within so many steps.
func (g *Gate) wanted(ctx context.Context, key client.ObjectKey, steps int) bool {
	if chosen := g.shadow.isChosen(g.kind, key); chosen || g.shape.Root == nil || steps == 0 {
		return chosen
	}
	object, err := g.cached(ctx, key)
	if err != nil {
		return false
	}
	root, ok := g.rootOf(object)
	if !ok {
		return false
	}
	if root.Namespace == "" {
		root.Namespace = object.GetNamespace()
	}
	parent := g.shadow.gateOf(g.root)
	return parent != nil && parent.wanted(ctx, root, steps-1)
}

func (g *Gate) rootOf(object client.Object) (client.ObjectKey, bool) {
	if g.shape.Find != nil {
		return g.shape.Find(object)
	}
	owner := metav1.GetControllerOfNoCopy(object)
	if owner == nil || schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind() != g.root {
		return client.ObjectKey{}, false
	}
	return client.ObjectKey{Name: owner.Name}, true
}

func (s *Shadow) gateOf(kind schema.GroupKind) *Gate {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, g := range s.gates {
		if g.kind == kind {
			return g
		}
	}
	return nil
}

func (g *Gate) cached(ctx context.Context, key client.ObjectKey) (client.Object, error) {
	object, _ := g.shape.Object.DeepCopyObject().(client.Object)
	return object, g.shadow.get(ctx, key, object, nil)
}
