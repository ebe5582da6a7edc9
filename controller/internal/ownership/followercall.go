package ownership

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"envshard.dev/envshard/controller/internal/engine"
	"envshard.dev/envshard/controller/internal/feed"
	"envshard.dev/envshard/controller/internal/scope"
	"envshard.dev/envshard/observability"
	"envshard.dev/envshard/sharding"
)

var (
	errRootChanged = errors.New("this copy of the object has another root than the reconcile began with, and may be another instance's")
	errTooManyKeys = errors.New("the controller has too many keys that name no object: use fewer, or run it on the leader alone")
)

// A followerCall is one reconcile of a key that has no claim.
type followerCall struct {
	reconciling
	follower *Follower
	key      engine.Key
	root     *engine.Key
	subject  observability.Object
	// pass is nil if the key could not be placed, and err then says why.
	pass *sharding.Pass
	err  error
}

func (f *Follower) admit(ctx context.Context, g *Gate, key engine.Key, triggers []observability.Trigger) admission {
	var stored client.Object
	subject := observability.Object{Namespace: key.Namespace, Name: key.Name}
	if f.kind != nil {
		if !f.kind.Namespaced() {
			key.Namespace = "" // A map function may have copied its source's.
		}
		if stored = f.stored(f.kind, key); stored != nil {
			subject = f.kind.identify(stored)
		}
	}
	root := f.requested(key, stored)
	pass, since, err := f.place(ctx, key, root)
	if pass == nil && err == nil {
		return nil
	}
	c := &followerCall{follower: f, key: key, root: root, subject: subject, pass: pass, err: err}
	// The scope lasts for this reconcile, since nothing is kept for a follower.
	c.reconciling = reconciling{gate: g, scope: &scope.Scope{UID: subject.UID, Enqueue: g.enqueuer(key)}, since: since, triggers: triggers, following: c}
	return c
}

func (c *followerCall) run(ctx context.Context) (reconcile.Result, error) {
	if c.err != nil {
		return reconcile.Result{}, c.err
	}
	f, hooks, name := c.follower, &c.gate.Hooks, c.gate.Name
	if f.kind != nil {
		name = strings.ToLower(f.kind.GVK.Kind)
	}
	return c.under(ctx, c.pass, name, c.subject, func(ctx context.Context) (reconcile.Result, error) {
		defer c.scope.End()
		if hooks.Ordinary != nil {
			return hooks.Ordinary.Reconcile(ctx, reconcile.Request{NamespacedName: c.key})
		}
		object := f.kind.copyOf(f.kind.Example)
		if err := APIReader(f.Marks.Cache(f.Reader())).Get(ctx, c.key, object); err != nil {
			return reconcile.Result{}, client.IgnoreNotFound(err)
		}
		return hooks.Reconcile(ctx, object)
	})
}

// requested notes a request, and returns the root that it goes by.
func (f *Follower) requested(key engine.Key, stored client.Object) (root *engine.Key) {
	if stored != nil {
		root = f.rootOf(stored)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if stored != nil {
		f.keys.RequestedWithRoot(key, root)
		return root
	}
	if f.keys.Full() {
		f.overflow.Do(func() {
			f.Log.Error(errTooManyKeys, "Forgetting the oldest keys, which a new owner may then not reconcile", "controller", f.gate.Name, "limit", engine.MaxUnseen)
		})
	}
	return f.keys.Requested(key)
}

// place begins a reconcile, and returns its pass. That is nil if the key is not this
// instance's now. It goes up from root to root, as far as a kind that is claimed.
func (f *Follower) place(ctx context.Context, key engine.Key, root *engine.Key) (*sharding.Pass, feed.Mark, error) {
	if root == nil {
		return f.unclaimed.custodies[f.partitionOf(key)].Begin(f.Clock()), f.Refresh(), nil
	}
	kind := f.root.GVK.GroupKind()
	if d := f.driverOf(kind); d != nil {
		job := host{driver: d, key: *root}.step(engine.FollowerRequested{})
		switch effect := job.effect.(type) {
		case engine.Follow:
			return effect.Pass, job.held.since, nil
		case engine.RootUncached:
			return f.placeIfRootIsGone(ctx, *root)
		default:
			return nil, 0, nil
		}
	}
	parent := f.followerOf(kind)
	if parent == nil || !parent.attached.isSet() {
		return nil, 0, fmt.Errorf("it follows %s, whose controller does not run", kind)
	}
	object := f.stored(parent.kind, *root)
	if object == nil {
		object = parent.kind.copyOf(parent.kind.Example)
		if err := f.Live.Get(ctx, *root, object); apierrors.IsNotFound(err) {
			return parent.place(ctx, *root, nil)
		} else if err != nil {
			return nil, 0, fmt.Errorf("cannot read %s %s, which it follows: %w", kind, root, err)
		}
	}
	return parent.place(ctx, *root, parent.rootOf(object))
}

// placeIfRootIsGone goes by the root's partition and not the follower's own, so that a
// follower stays in its instance when its root is deleted. It takes a live read: this
// cache may lack a root that is new, or that a laptop has.
func (f *Follower) placeIfRootIsGone(ctx context.Context, root engine.Key) (*sharding.Pass, feed.Mark, error) {
	pass, since, _ := f.place(ctx, root, nil)
	if pass == nil {
		return nil, 0, nil
	}
	err := f.Live.Get(ctx, root, f.root.newMetadata())
	if apierrors.IsNotFound(err) {
		return pass, since, nil
	}
	if pass.End(f.Clock()); err != nil {
		return nil, 0, fmt.Errorf("cannot read %s %s, which it follows: %w", f.root.GVK.GroupKind(), root, err)
	}
	return nil, 0, nil
}

// checkOwn takes what a read is about to return.
func (c *followerCall) checkOwn(object client.Object) error {
	if c.follower.root == nil || client.ObjectKeyFromObject(object) != c.key {
		return nil
	}
	// The author's function takes only the controller's own type.
	f := c.follower
	if gvk, _ := f.Live.GroupVersionKindFor(object); gvk == f.kind.GVK && reflect.TypeOf(object) == reflect.TypeOf(f.kind.Example) && !ptr.Equal(f.rootOf(object), c.root) {
		return errRootChanged
	}
	return nil
}
