package command

import (
	"context"
	"fmt"
	"slices"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/sharding"
)

// describedOperators finds operators as usual, and adds the kinds that the
// user gave. If there is no Lease, the flags have to describe the operator.
func (a *app) describedOperators(ctx context.Context, connection *cluster.Connection, typedKinds []string) ([]cluster.Operator, error) {
	operators, err := connection.Operators(ctx, a.operator, a.leaseNamespace)
	if err != nil {
		return nil, err
	}
	if len(operators) == 0 {
		if a.operator == "" || a.leaseNamespace == "" || len(typedKinds) == 0 {
			return nil, fmt.Errorf("%w If it has none, describe it with --operator, --lease-namespace and --kind", a.noOperator())
		}
		operators = []cluster.Operator{a.unleasedOperator()}
	}
	for _, typed := range typedKinds {
		kind, err := a.kind(typed)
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

func (a *app) unleasedOperator() cluster.Operator {
	return cluster.Operator{
		Name: a.operator, LeaseNamespace: a.leaseNamespace, Named: true,
		Profile: sharding.Profile{Keys: sharding.DefaultKeys(a.operator)},
	}
}
