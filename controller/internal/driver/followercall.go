package driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"

	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"envshard.dev/envshard/controller/internal/authorview"
	"envshard.dev/envshard/controller/internal/engine"
	"envshard.dev/envshard/controller/internal/scope"
	"envshard.dev/envshard/internal/protocol/fence"
	"envshard.dev/envshard/internal/telemetry"
)

var (
	errRootChanged = errors.New("this copy of the object has another root than the reconcile began with, and may be another instance's")
	errTooManyKeys = errors.New("the controller has too many keys that name no object: use fewer, or run it on the leader alone")
)

// A followerCall is one reconcile of a key that has no claim.
type followerCall struct {
	reconcileContext
	follower *Follower
	// queued is the request as it was made. See [kinds.Kind.KeyFor].
	key, queued engine.Key
	root        *engine.Key
	subject     telemetry.Object
	// permit is nil if the key could not be placed, and err then says why.
	permit *fence.WritePermit
	err    error
}

var _ authorview.Unclaimed = (*followerCall)(nil)

// keyFor returns the key by which a request is placed.
func (f *Follower) keyFor(queued engine.Key) engine.Key {
	if kind := cmp.Or(f.kind, f.absent); kind != nil {
		return kind.KeyFor(queued)
	}
	return queued
}

func (f *Follower) admit(ctx context.Context, disp *Dispatcher, queued engine.Key, triggers []telemetry.Trigger) admission {
	var stored client.Object
	key, subject := f.keyFor(queued), telemetry.Object{Namespace: queued.Namespace, Name: queued.Name}
	if key != queued {
		f.requested(queued, nil) // So that whoever gets the key's partition repeats the request as it was made.
	}
	if f.kind != nil {
		if stored = f.Store.Cached(f.kind, key); stored != nil {
			subject = f.kind.Identify(stored)
		}
	}
	root := f.requested(key, stored)
	p := placing{follower: f, ctx: ctx, namespace: key.Namespace}
	placed := p.place(key, root)
	if p.err != nil {
		return &followerCall{err: p.err}
	}
	finishing := placed.Permit != nil && f.Member.Mailbox().FinishingElsewhere(disp.requestFor(key))
	view := f.Member.View()
	f.mu.Lock()
	admitted, askAgain := f.keys.Admit(key, root, placed, finishing, view, f.Clock())
	f.mu.Unlock()
	if p.early {
		askAgain = f.Config.LeaseDuration / 10 // A cache that lists again may never show the root.
	}
	if askAgain > 0 {
		disp.add(queued, askAgain, engine.Changed)
	}
	if !admitted {
		return nil
	}
	c := &followerCall{follower: f, key: key, queued: queued, root: root, subject: subject, permit: placed.Permit}
	// The scope lasts for this reconcile, since nothing is kept for a follower.
	c.reconcileContext = reconcileContext{dispatcher: disp, scope: &scope.Scope{UID: subject.UID, Enqueue: disp.enqueuer(key)}, since: p.since, triggers: triggers, outer: c}
	return c
}

func (c *followerCall) run(ctx context.Context) (reconcile.Result, error) {
	if c.err != nil {
		return reconcile.Result{}, c.err
	}
	f, hooks, name := c.follower, &c.dispatcher.hooks, c.dispatcher.name
	defer func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.tellPeers(c.key, f.keys.Ended(c.key))
	}()
	if f.kind != nil {
		name = strings.ToLower(f.kind.GVK.Kind)
	}
	return c.runWithPermit(ctx, c.permit, name, c.subject, func(ctx context.Context) (reconcile.Result, error) {
		defer c.scope.End()
		if hooks.Ordinary != nil {
			return hooks.Ordinary.Reconcile(ctx, reconcile.Request{NamespacedName: c.queued})
		}
		object := f.kind.CopyOf(f.kind.Example)
		if err := f.View.APIReader(f.Marks.Cache(f.View.Cache())).Get(ctx, c.key, object); err != nil {
			return reconcile.Result{}, client.IgnoreNotFound(err)
		}
		return hooks.Reconcile(ctx, object)
	})
}

// requested notes a request, and returns the root that it goes by.
func (f *Follower) requested(key engine.Key, stored client.Object) (root *engine.Key) {
	if stored != nil {
		root = f.rootOf(stored)
		f.mu.Lock()
		rerooted := f.keys.RequestedWithRoot(key, root)
		f.mu.Unlock()
		if rerooted {
			f.changedHands(key, engine.Rerooted(root), true)
			f.registry.enqueueFollowers(f.kind, key)
		}
		return root
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.keys.Full() {
		f.overflow.Do(func() {
			f.Log.Error(errTooManyKeys, "Forgetting the oldest keys, which a new owner may then not reconcile", "controller", f.dispatcher.name, "limit", engine.MaxUnseen)
		})
	}
	return f.keys.Requested(key)
}

// CheckRead implements [authorview.Unclaimed].
func (c *followerCall) CheckRead(object client.Object) error {
	f := c.follower
	if (f.root == nil && f.absent == nil) || client.ObjectKeyFromObject(object) != c.key {
		return nil
	}
	switch gvk, _ := f.Store.Live.GroupVersionKindFor(object); {
	case f.absent.Is(gvk.GroupKind()):
		return authorview.NotFound(object, gvk, c.key) // It has been made since the reconcile began, and needs a claim.
	// The author's function takes only the controller's own type.
	case f.root != nil && gvk == f.kind.GVK && reflect.TypeOf(object) == reflect.TypeOf(f.kind.Example) && !ptr.Equal(f.rootOf(object), c.root):
		return fmt.Errorf("%s %s: %w", gvk.Kind, c.key, errRootChanged)
	default:
		return nil
	}
}

// stillOwned also looks at the cache. A follower shares its permit with its root or its
// partition, so the permit outlives a follower that is deleted or gets another root.
func (c *followerCall) stillOwned() func() bool {
	f, permit, key, root, uid := c.follower, c.permit, c.key, c.root, c.subject.UID
	return func() bool {
		if permit.Err() != nil || f.dispatcher.stopped() {
			return false
		}
		if uid == "" {
			return true // The key names no object.
		}
		stored := f.Store.Cached(f.kind, key)
		return stored != nil && stored.GetUID() == uid && ptr.Equal(f.rootOf(stored), root)
	}
}
