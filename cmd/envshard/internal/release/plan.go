// Package release takes an operator's claims, labels and finalizers off objects, once no
// instance of it is left to do that.
package release

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/cmd/envshard/internal/target"
	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/lease"
)

// A Plan is what a release is about to do.
type Plan struct {
	target.Target
	observer *cluster.Observer
	// snapshot is the one that the plan was made by.
	snapshot *cluster.Snapshot
	// everything says that the user has named no objects. If they have, kinds has the kinds of those.
	everything bool
	kinds      sets.Set[format.Kind]

	// marked are the objects to release, and leases the Leases to delete.
	marked []cluster.Object
	leases []lease.Record
	// spared counts the objects that may be another installation's.
	spared int
}

// NewPlan waits until it is known that no instance is in the way, and fails if one is.
func NewPlan(ctx context.Context, f target.Finder, r Request) (*Plan, error) {
	t, err := r.find(ctx, f)
	if err != nil {
		return nil, err
	}
	p := &Plan{Target: t, everything: r.Selection == nil, kinds: sets.Set[format.Kind]{}}
	if p.observer, err = t.Connection.Observe(ctx, t.Operator); err != nil {
		return nil, err
	}
	for _, object := range t.Objects {
		p.kinds.Insert(object.Kind)
	}
	if p.snapshot, err = p.awaitFree(ctx); err != nil {
		return nil, err
	}
	// An instance on its way out may have written since the objects were read.
	if err := p.Read(ctx); err != nil {
		return nil, err
	}
	if p.everything && r.Namespace == "" {
		p.leases = p.snapshot.Leases()
	}
	return p, p.chooseObjects()
}

func (p *Plan) chooseObjects() error {
	// The same operator may be alive with another Lease namespace. If so, an
	// object without a claim could be between two of its environments.
	shared := slices.IndexFunc(p.Objects, p.foreign)
	if shared >= 0 && !p.everything {
		return fmt.Errorf("%s has a claim from another Lease namespace than %q. Check --lease-namespace", p.Objects[shared], p.Operator.LeaseNamespace)
	}
	for _, object := range p.Objects {
		switch {
		case !p.Operator.Marked(object):
		case shared >= 0 && !p.Operator.Claimed(object):
			p.spared++
		default:
			p.marked = append(p.marked, object)
		}
	}
	if p.spared > 0 && len(p.marked) == 0 && len(p.snapshot.Leases()) == 0 {
		return fmt.Errorf("%s and every other claimed object belong to another Lease namespace than %q. Check --lease-namespace", p.Objects[shared], p.Operator.LeaseNamespace)
	}
	return nil
}

func (p *Plan) foreign(object cluster.Object) bool {
	return decision.Decide(p.Operator.Subject(object), p.snapshot.View(""), p.snapshot.Now).Problem == decision.ForeignClaim
}

// Empty reports whether there is nothing to do.
func (p *Plan) Empty() bool { return len(p.marked)+len(p.leases) == 0 }

// CheckAgain is for after a wait, such as for a person's answer, in which an instance may have started.
func (p *Plan) CheckAgain(ctx context.Context) error {
	_, err := p.awaitFree(ctx)
	return err
}

// awaitFree returns once every Lease has been renewed or released or has run out, and
// fails as soon as there is an obstacle.
func (p *Plan) awaitFree(ctx context.Context) (*cluster.Snapshot, error) {
	snapshot, err := p.observer.Settle(ctx, func(s *cluster.Snapshot) bool { return p.obstacle(s) != nil })
	if err != nil {
		return nil, err
	}
	return snapshot, p.obstacle(snapshot)
}

// obstacle says why the objects must not be released as things stand, or returns nil.
// The operator may run on if it has dropped all their kinds.
func (p *Plan) obstacle(s *cluster.Snapshot) error {
	if !p.everything && !slices.ContainsFunc(p.kinds.UnsortedList(), func(kind format.Kind) bool { return !s.Abandoned(kind) }) {
		return nil
	}
	for environment, instance := range s.Instances() {
		if s.Liveness(environment, instance) == cluster.Live {
			return fmt.Errorf("%s is still running: the instance %s of %q is alive on the host %.64q. Stop every instance and every borrow first, or let the operator clean up by deleting the objects",
				s.Operator.Name, instance.ID, environment, instance.Host)
		}
	}
	return nil
}

// CarryOut returns what it has changed, also beside an error. It removes the Leases last, so that a run that fails can be repeated.
func (p *Plan) CarryOut(ctx context.Context, dryRun cluster.DryRun) ([]report.Change, error) {
	stillFree := func() error {
		snapshot, err := p.observer.Snapshot()
		if err != nil {
			return err
		}
		return p.obstacle(snapshot)
	}
	changes, err := p.Edit(ctx, "Releasing", p.marked, dryRun, report.Change{Result: report.Released}, func(object cluster.Object) (decision.Patch, error) {
		if err := stillFree(); err != nil || p.foreign(object) || !p.Operator.Marked(object) {
			return nil, err
		}
		return decision.DisownPatch(p.Operator.Subject(object)), nil
	})
	if changes = slices.DeleteFunc(changes, func(c report.Change) bool { return c.Result == report.Unchanged }); err != nil {
		return changes, err
	}
	for _, record := range p.leases {
		if err := stillFree(); err != nil {
			return changes, err
		}
		if err := p.Connection.DeleteLease(ctx, p.Operator, record, dryRun); err != nil {
			return changes, err
		}
		deleted := report.Reference{Group: "coordination.k8s.io", Kind: "Lease", Namespace: p.Operator.LeaseNamespace, Name: record.Name}
		changes = append(changes, report.Change{Object: deleted, Result: report.Deleted})
	}
	return changes, nil
}
