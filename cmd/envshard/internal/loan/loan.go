// Package loan lends objects to an environment for as long as this process
// runs. Nothing here has to run for a loan to end: one whose keeper is gone is
// void. Ending it in order only makes the return prompt.
package loan

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/cmd/envshard/internal/target"
	"envshard.dev/envshard/cmd/envshard/internal/terminal"
	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/format"
)

// A Loan is one run of "envshard borrow".
type Loan struct {
	Terms
	target.Target
	// newcomers selects which of the objects that appear in the mirror are lent too. Nil means none.
	newcomers labels.Selector

	observer *cluster.Observer
	// mirror follows the objects to be lent, whatever becomes of their labels.
	mirror *cluster.Mirror
	// stopWatching ends the watches of those two.
	stopWatching context.CancelFunc
	term         *terminal.Terminal
	keeper       *keeper
	host         string
	// unrecorded warns of the first Event that could not be created.
	unrecorded sync.Once

	// checking lets one patch at a time wait for the Leases, and guards void.
	checking sync.Mutex
	// void has the loans of others that were found to be void.
	void map[string]bool

	// lent has the objects that may carry our loan. Invariant: an object is in
	// it before its patch is sent.
	lent map[types.UID]cluster.Object
	// met has those that were ever considered. None is lent twice.
	met map[types.UID]bool
}

// Begin lends the objects, provided that none is lent already and the
// environment is ours alone. [Loan.Run] or [Loan.End] must follow, and the latter after an error.
func (l *Loan) Begin(ctx context.Context, dryRun cluster.DryRun) ([]report.Change, error) {
	changes := make([]report.Change, len(l.Objects))
	for i, object := range l.Objects {
		if err := l.available(ctx, object); err != nil {
			return nil, err
		}
		changes[i] = report.Change{Object: report.ReferenceTo(object), Result: report.Lent, To: l.Environment}
	}
	if err := l.exclusive(ctx); err != nil {
		return nil, err
	}
	reference := format.Reference{Environment: l.Environment, Token: "dry-run"}
	if dryRun == cluster.NoDryRun {
		scopes, err := l.loanScopes(ctx)
		if err != nil {
			return nil, err
		}
		if l.keeper, err = l.startKeeper(ctx, scopes); err != nil {
			return nil, err
		}
		// Of two that began together, at least one now sees the other's keeper.
		if err := l.exclusive(ctx); err != nil {
			return nil, err
		}
		reference = l.keeper.reference
		for _, object := range l.Objects {
			l.lent[object.UID], l.met[object.UID] = object, true
		}
	}
	return changes, l.Connection.Each(ctx, "Lending", l.Objects, func(_ int, object cluster.Object) error {
		return l.lend(ctx, object, reference, dryRun)
	})
}

func (l *Loan) lend(ctx context.Context, object cluster.Object, reference format.Reference, dryRun cluster.DryRun) error {
	_, err := l.Connection.Edit(ctx, object, dryRun, func(object cluster.Object) (decision.Patch, error) {
		if err := l.available(ctx, object); err != nil {
			return nil, err
		}
		return decision.AnnotatePatch(l.Operator.Subject(object), l.Operator.Keys.Loan, reference.String()), nil
	})
	if err == nil && dryRun == cluster.NoDryRun {
		l.record(ctx, object, "Lent", "Lent to")
	}
	return err
}

// record raises an Event for "kubectl describe". The loan goes on without one.
func (l *Loan) record(ctx context.Context, object cluster.Object, reason, words string) {
	err := l.Connection.Record(ctx, object, reason, fmt.Sprintf("%s the environment %q, on the host %q.", words, l.Environment, l.host))
	if err != nil && ctx.Err() == nil {
		l.unrecorded.Do(func() { l.term.Warnf("the loan leaves no record: %v", err) })
	}
}

// available returns an error if somebody else has borrowed the object.
func (l *Loan) available(ctx context.Context, object cluster.Object) error {
	value := object.Annotations[l.Operator.Keys.Loan]
	l.checking.Lock()
	defer l.checking.Unlock()
	if value == "" || l.void[value] {
		return nil
	}
	// A keeper that the Leases lack is gone only if they are newer than the object.
	if err := l.observer.Refresh(ctx); err != nil {
		return err
	}
	other, _ := format.ParseReference(value)
	var host string
	snapshot, err := l.observer.Settle(ctx, func(s *cluster.Snapshot) bool {
		for environment, instance := range s.Instances() {
			if environment == other.Environment && instance.ID == other.Token {
				host = instance.Host
				return s.Liveness(environment, instance) == cluster.Live
			}
		}
		return true
	})
	if err != nil {
		return err
	}
	if l.keeperOf(object, snapshot) == value {
		return fmt.Errorf("%s is borrowed by the environment %q, on the host %q. It is free when that \"envshard borrow\" ends",
			object, other.Environment, terminal.Shorten(host, 64))
	}
	l.void[value] = true
	return nil
}

// keeperOf returns the live keeper that an object is lent to, by its annotation
// or by a scope, or "" if there is none.
func (l *Loan) keeperOf(object cluster.Object, s *cluster.Snapshot) string {
	if route := s.View("").Resolve(l.Operator.Subject(object), s.Now); route.Source == decision.FromLoan {
		return route.Text
	}
	return ""
}

// End removes the loans, and releases the keeper's Lease. It returns the
// objects that were still lent.
func (l *Loan) End(ctx context.Context) []cluster.Object {
	if l.keeper == nil {
		return nil
	}
	defer l.keeper.release()
	objects := slices.SortedFunc(maps.Values(l.lent), cluster.Object.Compare)
	err := l.Connection.Each(ctx, "Returning", objects, func(_ int, object cluster.Object) error {
		object, err := l.Connection.Reread(ctx, object)
		if err != nil {
			return err
		}
		returned, err := l.Connection.Edit(ctx, object, cluster.NoDryRun, func(object cluster.Object) (decision.Patch, error) {
			if !l.carries(object) {
				return nil, nil
			}
			return decision.AnnotatePatch(l.Operator.Subject(object), l.Operator.Keys.Loan, ""), nil
		})
		if returned {
			l.record(ctx, object, "Returned", "Returned by")
		}
		return err
	})
	if err != nil {
		l.term.Warnf("%v. What is left of the loan is void within %s.", err, l.LeaseDuration)
	}
	return objects
}

// lentByScope returns the other objects that match. The keeper's scopes may have lent them with no annotation.
func (l *Loan) lentByScope(ctx context.Context) []cluster.Object {
	if l.newcomers == nil {
		return nil
	}
	now := l.Target
	if err := now.Read(ctx); err != nil && ctx.Err() == nil {
		l.term.Warnf("the loan has ended, but the return of new objects was not seen: %v", err)
	}
	return slices.DeleteFunc(now.Objects, func(object cluster.Object) bool {
		_, annotated := l.lent[object.UID]
		return annotated
	})
}

func (l *Loan) carries(object cluster.Object) bool {
	return object.Annotations[l.Operator.Keys.Loan] == l.keeper.reference.String()
}
