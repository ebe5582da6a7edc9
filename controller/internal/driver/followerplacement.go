package driver

import (
	"cmp"
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"envshard.dev/envshard/controller/internal/engine"
	"envshard.dev/envshard/controller/internal/feed"
	"envshard.dev/envshard/internal/protocol/fence"
)

// A placing answers the questions of [engine.Place] for one request, with live reads where it must.
type placing struct {
	follower *Follower
	ctx      context.Context
	// namespace is that of the request.
	namespace string

	// since is a moment after the last owner's last write, once there is a permit.
	since feed.Mark
	// early says that a root exists which the cache has yet to show.
	early bool
	err   error
}

func (p *placing) place(key engine.Key, root *engine.Key) engine.Placed {
	f := p.follower
	placed := engine.Place(key, root, p)
	kind := cmp.Or(f.root, f.absent)
	if f.absent != nil && key.Name != "" && len(rest.IsValidPathSegmentName(key.Namespace+key.Name)) == 0 && (key.Namespace != "") == f.absent.Namespaced() {
		placed.IfGone = &key
	}
	if placed.Permit == nil || placed.IfGone == nil {
		return placed
	}
	err := f.Store.Live.Get(p.ctx, *placed.IfGone, kind.NewMetadata())
	// A made-up key may name a namespace that the operator may not read, and so has no object in.
	if apierrors.IsNotFound(err) || (f.absent != nil && apierrors.IsForbidden(err)) {
		return placed
	}
	if placed.Permit.End(f.Clock()); err != nil {
		p.err = fmt.Errorf("cannot tell whether %s %s exists: %w", kind.GVK.GroupKind(), placed.IfGone, err)
	}
	return engine.Placed{Elsewhere: true}
}

// AskRoot goes up from root to root, as far as a kind that is claimed.
func (p *placing) AskRoot(root engine.Key) engine.Effect {
	f := p.follower
	kind := f.root.GVK.GroupKind()
	if d := f.registry.driverOf(kind); d != nil {
		job := host{driver: d, key: root}.step(engine.FollowerRequested{})
		if job.held != nil {
			p.since = job.held.since
		}
		return job.effect
	}
	parent := f.registry.followerOf(kind)
	if parent == nil || !parent.attached.IsSet() {
		p.err = fmt.Errorf("it follows %s, whose controller does not run", kind)
		return nil
	}
	var grandparent *engine.Key
	object := f.Store.Cached(parent.kind, root)
	if object != nil {
		grandparent = parent.rootOf(object)
	}
	if !parent.shows(root, object != nil, grandparent) {
		return nil // Its listener is about to say who must wait, and to enqueue its followers.
	}
	if object == nil {
		object = parent.kind.CopyOf(parent.kind.Example)
		switch err := f.Store.Live.Get(p.ctx, root, object); {
		case err == nil && f.Store.Plain && !parent.kind.Filter().MayExclude(object):
			// Only its listener can say who must wait: the last owner may still be at work.
			p.early = true
			return nil
		case err == nil:
			grandparent = parent.rootOf(object)
		case !apierrors.IsNotFound(err):
			p.err = fmt.Errorf("cannot read %s %s, which it follows: %w", kind, root, err)
			return nil
		}
	}
	p.follower = parent
	placed := p.place(root, grandparent)
	switch p.follower = f; {
	case placed.Permit != nil:
		return engine.Follow{Permit: placed.Permit, Orphaned: placed.Orphaned}
	case placed.Elsewhere:
		return engine.RootElsewhere{}
	default:
		return nil
	}
}

func (p *placing) BeginUnclaimed(key engine.Key) (*fence.WritePermit, bool) {
	f := p.follower
	partition := f.partitionOf(key)
	permit := f.unclaimed.accesses[partition].BeginIn(p.namespace, f.Clock())
	if permit != nil {
		p.since = f.Share.Refresh()
	}
	return permit, permit == nil && engine.UnclaimedElsewhere(partition, f.Member.View())
}
