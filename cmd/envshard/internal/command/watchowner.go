package command

import (
	"context"
	"errors"
	"time"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/cmd/envshard/internal/timeline"
)

// An ownerTracker follows what decides an object's owner and route, besides the
// object itself: the Leases, its namespace and, for a follower, its root.
type ownerTracker struct {
	observer *cluster.Observer
	mirror   *cluster.Mirror
	lineage  lineage
	follower bool
	judge    func(*cluster.Snapshot) report.Judge
}

func (a *app) trackOwner(ctx context.Context, connection *cluster.Connection, s *selection, object cluster.Object) (*ownerTracker, error) {
	if s.ofNamespaces() {
		return nil, errors.New("it is a namespace")
	}
	t, err := a.findIn(ctx, connection, s)
	if unclaimed, ok := errors.AsType[unclaimedKind](err); ok {
		t = unclaimed.target
	} else if err != nil {
		return nil, err
	}
	p := &ownerTracker{mirror: connection.NewMirror()}
	p.judge = func(snapshot *cluster.Snapshot) report.Judge { return a.judge(connection, snapshot, p.mirror) }
	if p.lineage, err = t.findRoot(ctx, a, object); err != nil {
		return nil, err
	}
	top := p.lineage.top
	if p.follower = top.UID != object.UID; p.follower {
		err = p.mirror.Add(ctx, cluster.Scope{Kind: top.Kind, Namespace: top.Namespace, Name: top.Name})
	}
	if err == nil && object.Namespace != "" {
		err = p.mirror.AddNamespaces(ctx, object.Namespace)
	}
	if err == nil {
		p.observer, err = connection.Observe(ctx, t.operator)
	}
	if err != nil {
		return nil, err
	}
	if t.operator.Trust(top) != nil {
		a.term.Warnf("the object has no claim from the Leases in %q, and anybody may create a Lease. Its owner and route are on their word.", t.operator.LeaseNamespace)
	}
	p.mirror.Follow(ctx)
	return p, nil
}

// teller returns a function that tells a timeline where a version of the object
// stands, by the Leases as they are now. It tells nothing while those are unknown.
func (p *ownerTracker) teller(ctx context.Context, line *timeline.Timeline) func(time.Time, *cluster.Object, *timeline.Writer) {
	silent := func(time.Time, *cluster.Object, *timeline.Writer) {}
	if p == nil {
		return silent
	}
	snapshot, err := p.observer.Confirm(ctx)
	if err != nil {
		return silent
	}
	judge, l := p.judge(snapshot), p.lineage
	if p.follower {
		roots := p.mirror.Objects(l.top.Kind)
		if l.gone = len(roots) == 0; !l.gone {
			l.top = roots[0]
		}
	}
	return func(at time.Time, object *cluster.Object, cause *timeline.Writer) {
		if object == nil {
			return
		}
		if !p.follower {
			l.top = *object
		}
		line.Place(at, l.explain(judge, *object), cause)
	}
}
