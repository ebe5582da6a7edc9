package survey

import (
	"context"
	"errors"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/cmd/envshard/internal/target"
)

// An OwnerTracker follows what decides an object's owner and route, besides the
// object itself: the Leases, its namespace and, for a follower, its root.
type OwnerTracker struct {
	observer *cluster.Observer
	mirror   *cluster.Mirror
	root     Tracker
	target   target.Target
	refusals refusals
}

// TrackOwner follows the one object of a selection, until ctx ends.
func TrackOwner(ctx context.Context, f target.Finder, s *target.Selection, object cluster.Object) (*OwnerTracker, error) {
	if s.OfNamespaces() {
		return nil, errors.New("it is a namespace")
	}
	t, err := f.Find(ctx, s)
	if unclaimed, ok := errors.AsType[target.UnclaimedError](err); ok {
		t = unclaimed.Target
	} else if err != nil {
		return nil, err
	}
	p := &OwnerTracker{target: t, mirror: f.Connection.NewMirror()}
	p.root, err = RootFinder{Connection: f.Connection, Operator: t.Operator}.Track(ctx, object)
	if err == nil && object.Namespace != "" {
		err = p.mirror.AddNamespaces(ctx, object.Namespace)
	}
	if err == nil {
		p.observer, err = f.Connection.Observe(ctx, t.Operator)
	}
	if err != nil {
		return nil, err
	}
	if t.Operator.Trust(p.root.Top) != nil {
		f.Connection.Reporter().Warnf("the object has no claim from the Leases in %q, and anybody may create a Lease. Its owner and route are on their word.", t.Operator.LeaseNamespace)
	}
	p.mirror.Follow(ctx)
	return p, nil
}

// Explainer goes by the Leases as they are now. It is nil while those are unknown.
func (p *OwnerTracker) Explainer(ctx context.Context) Explainer {
	if p == nil {
		return nil
	}
	snapshot, err := p.observer.Confirm(ctx)
	if err != nil {
		return nil
	}
	judge := p.target.Judge(snapshot, p.mirror)
	return func(object cluster.Object) report.Explanation {
		if p.root.Explainer(judge)(object).NeedsPatch() {
			p.refusals.refresh(ctx, p.target.Connection, eventNamespace(p.root.Top))
			judge.Warnings = p.refusals.warnings
		}
		return p.root.Explainer(judge)(object)
	}
}
