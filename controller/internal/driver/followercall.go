package driver

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"

	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"envshard.dev/envshard/controller/internal/engine"
	"envshard.dev/envshard/controller/internal/scope"
	"envshard.dev/envshard/internal/telemetry"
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
	subject  telemetry.Object
	// pass is nil if the key could not be placed, and err then says why.
	pass *sharding.Pass
	err  error
}

func (f *Follower) admit(ctx context.Context, disp *Dispatcher, key engine.Key, triggers []telemetry.Trigger) admission {
	var stored client.Object
	subject := telemetry.Object{Namespace: key.Namespace, Name: key.Name}
	if f.kind != nil {
		if !f.kind.Namespaced() {
			key.Namespace = "" // A map function may have copied its source's.
		}
		if stored = f.stored(f.kind, key); stored != nil {
			subject = f.kind.identify(stored)
		}
	}
	root := f.requested(key, stored)
	p := placing{follower: f, ctx: ctx, namespace: key.Namespace}
	placed := p.place(key, root)
	if p.err != nil {
		return &followerCall{err: p.err}
	}
	finishing := placed.Pass != nil && f.Member.FinishingElsewhere(disp.requestFor(key))
	f.mu.Lock()
	admitted, askAgain := f.keys.Admit(key, root, placed, finishing, f.Clock())
	f.mu.Unlock()
	if askAgain > 0 {
		disp.add(key, askAgain, engine.Changed)
	}
	if !admitted {
		return nil
	}
	c := &followerCall{follower: f, key: key, root: root, subject: subject, pass: placed.Pass}
	// The scope lasts for this reconcile, since nothing is kept for a follower.
	c.reconciling = reconciling{dispatcher: disp, scope: &scope.Scope{UID: subject.UID, Enqueue: disp.enqueuer(key)}, since: p.since, triggers: triggers, following: c}
	return c
}

func (c *followerCall) run(ctx context.Context) (reconcile.Result, error) {
	if c.err != nil {
		return reconcile.Result{}, c.err
	}
	f, hooks, name := c.follower, &c.dispatcher.Hooks, c.dispatcher.Name
	defer func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.tellPeers(c.key, f.keys.Ended(c.key))
	}()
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
		f.mu.Lock()
		rerooted := f.keys.RequestedWithRoot(key, root)
		f.mu.Unlock()
		if rerooted {
			f.changedHands(key, true)
			f.enqueueFollowers(f.kind, key)
		}
		return root
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.keys.Full() {
		f.overflow.Do(func() {
			f.Log.Error(errTooManyKeys, "Forgetting the oldest keys, which a new owner may then not reconcile", "controller", f.dispatcher.Name, "limit", engine.MaxUnseen)
		})
	}
	return f.keys.Requested(key)
}

// checkOwn takes what a read is about to return.
func (c *followerCall) checkOwn(object client.Object) error {
	f := c.follower
	if (f.root == nil && f.absent == nil) || client.ObjectKeyFromObject(object) != c.key {
		return nil
	}
	switch gvk, _ := f.Live.GroupVersionKindFor(object); {
	case f.absent.is(gvk.GroupKind()):
		return notFound(object, gvk, c.key) // It has been made since the reconcile began, and needs a claim.
	// The author's function takes only the controller's own type.
	case f.root != nil && gvk == f.kind.GVK && reflect.TypeOf(object) == reflect.TypeOf(f.kind.Example) && !ptr.Equal(f.rootOf(object), c.root):
		return fmt.Errorf("%s %s: %w", gvk.Kind, c.key, errRootChanged)
	default:
		return nil
	}
}
