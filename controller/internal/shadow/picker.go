package shadow

import (
	"cmp"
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

	"envshard.dev/envshard/controller/internal/spec"
	"envshard.dev/envshard/internal/shadowapi"
)

// maxRoots bounds a walk from follower to root, which an author's function can make go in a circle.
const maxRoots = 8

// A Picker is one controller's reconciler, and one of its sources. The controller
// asks for objects as it always does, so its predicates and filters apply. The picker
// makes a [job] of the first request for each chosen object, and drops the rest.
//
// No queue tells when its first requests are done, so the picker adds markers,
// which are requests without a name. The first comes back when the workers run, by
// when the sources have enqueued every object. Then one for each worker goes to the
// end of the queue. Once all workers hold one, nothing before them is under way.
type Picker struct {
	shadow     *Shadow
	scheme     *runtime.Scheme
	hooks      spec.Hooks
	options    spec.Options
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

// NewPicker returns a picker for [Shadow.Add]. The options must have an object.
func (s *Shadow) NewPicker(scheme *runtime.Scheme, hooks spec.Hooks, options spec.Options) (*Picker, error) {
	p := &Picker{shadow: s, scheme: scheme, hooks: hooks, options: options, allIdle: make(chan struct{})}
	for kind, object := range map[*schema.GroupKind]client.Object{&p.kind: options.Object, &p.root: options.Root} {
		if object == nil {
			continue
		}
		gvk, err := apiutil.GVKForObject(object, scheme)
		if err != nil {
			return nil, fmt.Errorf("cannot tell the kind of %T: %w. Add it to the manager's scheme", object, err)
		}
		*kind = gvk.GroupKind()
	}
	return p, nil
}

// Add makes the shadow wait for a picker, whose controller is built and has not started.
func (s *Shadow) Add(p *Picker, name string, workers int) {
	p.name, p.workers, p.slots = name, workers, make(chan struct{}, workers)
	s.update(func() { s.pickers = append(s.pickers, p) })
}

// Start implements a controller's source.
func (p *Picker) Start(ctx context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
	p.life, p.queue = ctx, queue
	queue.Add(reconcile.Request{})
	return nil
}

func (p *Picker) String() string { return "envshard" }

// Reconcile never asks for another call, whatever the author's code returns.
func (p *Picker) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	switch {
	case request == reconcile.Request{}:
		p.addMarkers()
	case request.Name == "" && request.Namespace[0] == '/':
		p.holdMarker()
	case p.wanted(ctx, request.NamespacedName, maxRoots):
		p.startJob(ctx, request.NamespacedName)
	}
	return reconcile.Result{}, nil
}

func (p *Picker) addMarkers() {
	if _, again := p.seen.LoadOrStore(reconcile.Request{}, true); again {
		return
	}
	for i := range p.workers {
		marker := reconcile.Request{NamespacedName: client.ObjectKey{Namespace: "/" + strconv.Itoa(i)}}
		if prioritized, ok := p.queue.(priorityqueue.PriorityQueue[reconcile.Request]); ok {
			prioritized.AddWithOpts(priorityqueue.AddOpts{Priority: new(math.MinInt32)}, marker)
		} else {
			p.queue.Add(marker)
		}
	}
}

func (p *Picker) holdMarker() {
	if p.idle.Add(1) == int64(p.workers) {
		close(p.allIdle)
		p.shadow.update(func() { p.finished = true })
	}
	select {
	case <-p.allIdle:
	case <-p.life.Done():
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
func (p *Picker) wanted(ctx context.Context, key client.ObjectKey, steps int) bool {
	p.shadow.mu.Lock()
	parent, find := p.follows()
	p.shadow.mu.Unlock()
	if chosen := p.shadow.isChosen(p.kind, key); chosen || parent == nil || steps == 0 {
		return chosen
	}
	object, err := p.cached(ctx, key)
	if err != nil {
		return false
	}
	root, ok := find(object)
	if !ok {
		return false
	}
	if root.Namespace == "" {
		root.Namespace = object.GetNamespace()
	}
	return parent.wanted(ctx, root, steps-1)
}

// follows returns the picker of its objects' roots, or nil, and how to find a root. It needs the shadow's lock.
func (p *Picker) follows() (parent *Picker, find func(client.Object) (client.ObjectKey, bool)) {
	options := p.options
	original := spec.FollowOriginal(&options, p.kind, func(original schema.GroupKind) client.Object {
		if other := p.shadow.pickerOf(original); other != nil && !other.options.Unclaimed {
			return other.options.Object
		}
		return nil
	})
	root := cmp.Or(p.root, original)
	if options.Find != nil {
		return p.shadow.pickerOf(root), options.Find
	}
	return p.shadow.pickerOf(root), func(object client.Object) (client.ObjectKey, bool) {
		owner := metav1.GetControllerOfNoCopy(object)
		if owner == nil || schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind() != root {
			return client.ObjectKey{}, false
		}
		return client.ObjectKey{Name: owner.Name}, true
	}
}

// pickerOf needs the lock.
func (s *Shadow) pickerOf(kind schema.GroupKind) *Picker {
	for _, p := range s.pickers {
		if p.kind == kind {
			return p
		}
	}
	return nil
}

func (p *Picker) cached(ctx context.Context, key client.ObjectKey) (client.Object, error) {
	object, _ := p.options.Object.DeepCopyObject().(client.Object)
	return object, p.shadow.reader.get(ctx, key, object, nil)
}
