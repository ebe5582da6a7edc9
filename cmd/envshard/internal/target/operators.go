package target

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/client-go/tools/clientcmd"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/internal/protocol/format"
)

// A Finder looks in one cluster, within the limits that the user has given.
type Finder struct {
	Connection *cluster.Connection
	// Operator and LeaseNamespace are empty for any.
	Operator, LeaseNamespace string
	// Kubeconfig says which namespace a name is in.
	Kubeconfig clientcmd.ClientConfig
	Invocation report.Invocation
}

// Operators returns at least one.
func (f Finder) Operators(ctx context.Context) ([]cluster.Operator, error) {
	operators, err := f.Connection.Operators(ctx, f.Operator, f.LeaseNamespace)
	if err != nil || len(operators) > 0 {
		return operators, err
	}
	if outsider := f.Connection.Outsider(ctx, f.Operator, f.LeaseNamespace); outsider != nil {
		return nil, fmt.Errorf("%s. Instances with envshard wait until it has stopped, and until then there is nothing to show or to change", outsider)
	}
	return nil, f.noOperator()
}

// Of returns a target of an operator, with no object.
func (f Finder) Of(operator cluster.Operator) Target {
	return Target{Connection: f.Connection, Invocation: f.Invocation, Operator: operator}
}

// Only is [Finder.Of] for a command that needs the user to have meant one of the operators.
func (f Finder) Only(operators []cluster.Operator) (Target, error) {
	if len(operators) > 1 {
		return Target{}, Ambiguous(operators)
	}
	return f.Of(operators[0]), nil
}

// noOperator is the error for a search that found no Lease.
func (f Finder) noOperator() error {
	what, where := "an operator built on envshard", "any namespace"
	if f.Operator != "" {
		what = fmt.Sprintf("the operator %q", f.Operator)
	}
	if f.LeaseNamespace != "" {
		where = fmt.Sprintf("the namespace %q", f.LeaseNamespace)
	}
	return fmt.Errorf("found no Lease of %s in %s. Has it been started in this cluster?", what, where)
}

// Ambiguous is the error for a command that fits several operators.
func Ambiguous(operators []cluster.Operator) error {
	var names []string
	for _, operator := range operators {
		names = append(names, operator.String())
	}
	return errors.New("several operators fit: " + strings.Join(names, ", ") + ". Choose one with --operator and --lease-namespace")
}

// Described finds operators as usual, and adds the kinds that the
// user gave. If there is no Lease, the flags have to describe the operator.
func (f Finder) Described(ctx context.Context, typedKinds []string) ([]cluster.Operator, error) {
	operators, err := f.Connection.Operators(ctx, f.Operator, f.LeaseNamespace)
	if err != nil {
		return nil, err
	}
	if len(operators) == 0 {
		if f.Operator == "" || f.LeaseNamespace == "" || len(typedKinds) == 0 {
			return nil, fmt.Errorf("%w If it has none, describe it with --operator, --lease-namespace and --kind", f.noOperator())
		}
		operators = []cluster.Operator{Unleased(f.Operator, f.LeaseNamespace)}
	}
	for _, typed := range typedKinds {
		kind, err := f.Connection.Kind(typed)
		if err != nil {
			return nil, err
		}
		for i := range operators {
			if _, known := cluster.FindKind(operators[i].Kinds, kind); !known {
				operators[i].Kinds = append(slices.Clip(operators[i].Kinds), kind)
			}
		}
	}
	return operators, nil
}

// Unleased returns an operator of which only the user has told, with no kind yet.
func Unleased(name, leaseNamespace string) cluster.Operator {
	return cluster.Operator{Name: name, LeaseNamespace: leaseNamespace, Named: true, Profile: format.Profile{Keys: format.DefaultKeys(name)}}
}
