package canary

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/target"
	"envshard.dev/envshard/internal/rollout"
)

// NeedsName is the error for a command that does not say which environment it means.
func NeedsName(program string) error {
	return fmt.Errorf("name the canary's environment. \"%s status\" lists the environments", program)
}

// Find finds the operator that has the named environment, or with no name the one that has a canary.
func Find(ctx context.Context, f target.Finder, name string, scope rollout.Scope, timeout time.Duration) (*Session, error) {
	operators, err := f.Operators(ctx)
	if err != nil {
		return nil, err
	}
	if fitting := slices.DeleteFunc(slices.Clone(operators), func(o cluster.Operator) bool { return !slices.Contains(o.Environments, name) }); len(fitting) > 0 {
		operators = fitting
	}
	if name != "" && len(operators) > 1 {
		return nil, target.Ambiguous(operators)
	}
	var session *Session
	var found []cluster.Operator
	for _, operator := range operators {
		observer, err := f.Connection.Observe(ctx, operator)
		if err != nil {
			return nil, err
		}
		snapshot, err := observer.Snapshot()
		switch {
		case err != nil:
			return nil, err
		case name == operator.DefaultEnvironment && name != "" && name != snapshot.Canary.Environment:
			return nil, fmt.Errorf("%q is the default environment. Start the new build with another --environment, and name that", name)
		case name != "" || open(snapshot.Canary):
			found, session = append(found, operator), &Session{
				Connection: f.Connection, Observer: observer, Operator: operator, Name: cmp.Or(name, snapshot.Canary.Environment),
				Scope: scope, Timeout: timeout, Term: f.Connection.Reporter(), Program: f.Invocation.Name(),
			}
		}
	}
	switch len(found) {
	case 0:
		return nil, fmt.Errorf("no canary has a percentage, so %w", NeedsName(f.Invocation.Name()))
	case 1:
		return session, nil
	default:
		return nil, target.Ambiguous(found)
	}
}
