// Package handover waits for objects to get to the environment that a route or a loan has sent them to.
package handover

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/cmd/envshard/internal/target"
	"envshard.dev/envshard/cmd/envshard/internal/terminal"
	"envshard.dev/envshard/internal/protocol/decision"
)

// Await waits, with progress, until none of the target's objects is
// between owners any more, and says where they are.
func Await(ctx context.Context, t target.Target, observer *cluster.Observer, timeout time.Duration) error {
	term := t.Connection.Reporter()
	defer term.EndProgress()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// A new mirror is sure to have our own writes.
	mirror, err := t.Follow(ctx)
	if err != nil {
		return err
	}
	claims := map[types.UID]string{}
	for _, object := range t.Objects {
		claims[object.UID] = object.Annotations[t.Operator.Keys.Claim]
	}

	deadline := time.Now().Add(timeout)
	var arrived []placed
	err = cluster.Poll(ctx, func() (bool, error) {
		snapshot, err := observer.Snapshot()
		if err != nil {
			return false, err
		}
		judge := t.Judge(snapshot, mirror)
		var moving []placed
		arrived = nil
		for _, object := range mirror.Objects(t.Operator.Kinds...) {
			before, ours := claims[object.UID]
			if !ours {
				continue
			}
			// A new claim is a sign of life. An old one needs a renewal to back it.
			if p := (placed{object, judge.Explain(object)}); p.Moving() || (p.Owner != nil && p.Owner.State != cluster.Live && p.Claim == before) {
				moving = append(moving, p)
			} else {
				arrived = append(arrived, p)
			}
		}
		if len(moving) > 0 && time.Now().After(deadline) {
			return false, fmt.Errorf("the handover of %s has not ended after %s: %s. It goes on by itself, and \"%s explain\" shows how far it is",
				moving[0].object, terminal.Duration(timeout), moving[0].Verdict.Reason, t.Invocation.Name())
		}
		if len(moving) > 0 {
			term.Progressf("Waiting for the handover: %d of %d done", len(arrived), len(arrived)+len(moving))
		}
		return len(moving) == 0, nil
	})
	if err == nil {
		tellPlaces(term, arrived)
	}
	return err
}

// placed is an object, and where it stands.
type placed struct {
	object cluster.Object
	report.Explanation
}

// tellPlaces gives one line for each place that any object is in.
func tellPlaces(term cluster.Reporter, objects []placed) {
	owned, ownerless := map[string][]placed{}, map[string][]placed{}
	for _, p := range objects {
		switch {
		case p.Owner == nil:
			ownerless[p.Problems[0].Message] = append(ownerless[p.Problems[0].Message], p)
		case p.Route.Source == decision.FromLoan:
			place := p.Owner.Environment + ", on loan: the route counts once that ends"
			owned[place] = append(owned[place], p)
		default:
			owned[p.Owner.Environment] = append(owned[p.Owner.Environment], p)
		}
	}
	subject := func(group []placed) (string, string) {
		if len(group) == 1 {
			return group[0].object.String(), "is"
		}
		return terminal.Count(len(group), "object"), "are"
	}
	for _, place := range slices.Sorted(maps.Keys(owned)) {
		who, are := subject(owned[place])
		term.Notef("%s %s with %s.", who, are, place)
	}
	for _, why := range slices.Sorted(maps.Keys(ownerless)) {
		who, _ := subject(ownerless[why])
		term.Warnf("nobody works on %s. %s", who, why)
	}
}
