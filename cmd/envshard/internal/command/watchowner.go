package command

import (
	"context"
	"errors"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/cmd/envshard/internal/survey"
)

// An ownerTracker follows what decides an object's owner and route, besides the
// object itself: the Leases, its namespace and, for a follower, its root.
type ownerTracker struct {
	observer *cluster.Observer
	mirror   *cluster.Mirror
	root     survey.Tracker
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
	p.root, err = a.rootFinder(t).Track(ctx, object)
	if err == nil && object.Namespace != "" {
		err = p.mirror.AddNamespaces(ctx, object.Namespace)
	}
	if err == nil {
		p.observer, err = connection.Observe(ctx, t.operator)
	}
	if err != nil {
		return nil, err
	}
	if t.operator.Trust(p.root.Top) != nil {
		a.term.Warnf("the object has no claim from the Leases in %q, and anybody may create a Lease. Its owner and route are on their word.", t.operator.LeaseNamespace)
	}
	p.mirror.Follow(ctx)
	return p, nil
}

// explainer goes by the Leases as they are now. It is nil while those are unknown.
func (p *ownerTracker) explainer(ctx context.Context) survey.Explainer {
	if p == nil {
		return nil
	}
	snapshot, err := p.observer.Confirm(ctx)
	if err != nil {
		return nil
	}
	return p.root.Explainer(p.judge(snapshot))
}
