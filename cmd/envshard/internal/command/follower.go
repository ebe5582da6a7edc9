package command

import (
	"fmt"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/survey"
	"envshard.dev/envshard/sharding"
)

// An unclaimedKind is the error for objects that an operator reconciles without
// claiming them. Only explain can do anything with those.
type unclaimedKind struct {
	target
	controller sharding.Controller
}

func (u unclaimedKind) Error() string {
	kind := cluster.Resource(u.controller.Kind)
	if u.controller.Placement == sharding.ByRoot {
		return fmt.Sprintf("in %s, %s go where their %s do. Name one of those instead", u.operator.Name, kind, cluster.Resource(u.controller.Root))
	}
	return fmt.Sprintf("%s does not claim %s, so they stay in its default environment", u.operator.Name, kind)
}

// refuseUnclaimed returns an [unclaimedKind] if a selection has such a kind, and nil if not.
func refuseUnclaimed(connection *cluster.Connection, operators []cluster.Operator, s *selection) (err error) {
	var found []cluster.Operator
	for _, operator := range operators {
		for _, r := range s.refs {
			if c, ok := operator.Unclaimed(r.kind); ok {
				found, err = append(found, operator), unclaimedKind{target{connection: connection, operator: operator}, c}
				break
			}
		}
	}
	if len(found) > 1 {
		return ambiguous(found)
	}
	return err
}

func (a *app) rootFinder(t target) survey.RootFinder {
	return survey.RootFinder{Connection: t.connection, Operator: t.operator, Kind: a.kind}
}
