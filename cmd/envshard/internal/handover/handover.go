// Package handover waits for objects to get to the environment that a route or a loan has sent them to.
package handover

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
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
	var arrived map[place]group
	err = cluster.PollEvery(ctx, mirror.Pace(), func() (bool, error) {
		snapshot, err := observer.Snapshot()
		if err != nil {
			return false, err
		}
		judge := t.Judge(snapshot, mirror)
		var moving group
		var reason string
		arrived = map[place]group{}
		all := 0
		for _, object := range mirror.Objects(t.Operator.Kinds...) {
			before, ours := claims[object.UID]
			if !ours {
				continue
			}
			all++
			// A new claim is a sign of life. An old one needs a renewal to back it.
			if e := judge.Place(object); e.Moving() || (e.Owner != nil && e.Owner.State != cluster.Live && e.Claim == before) {
				moving, reason = moving.with(e.Object), cmp.Or(reason, e.Verdict.Reason)
			} else {
				at := placeOf(e)
				arrived[at] = arrived[at].with(e.Object)
			}
		}
		if moving.count > 0 && time.Now().After(deadline) {
			return false, fmt.Errorf("the handover of %s has not ended after %s: %s. It goes on by itself, and \"%s explain\" shows how far it is",
				moving.first, terminal.Duration(timeout), reason, t.Invocation.Name())
		}
		if moving.count > 0 {
			term.Progressf("Waiting for the handover: %d of %d done", all-moving.count, all)
		}
		return moving.count == 0, nil
	})
	if err == nil {
		tellPlaces(term, arrived)
	}
	return err
}

// A place is the environment that has an object, or else why none does.
type place struct{ environment, whyNone string }

func placeOf(e report.Explanation) place {
	switch {
	case e.Owner == nil:
		// An object of a kind that the operator has dropped has a note, and no problem.
		return place{whyNone: cmp.Or(e.Message(), strings.Join(e.Notes, " "))}
	case e.Route.Source == decision.FromLoan:
		return place{environment: e.Owner.Environment + ", on loan: the route counts once that ends"}
	default:
		return place{environment: e.Owner.Environment}
	}
}

// A group counts objects, and names the first.
type group struct {
	first report.Reference
	count int
}

func (g group) with(object report.Reference) group {
	return group{cmp.Or(g.first, object), g.count + 1}
}

// tellPlaces gives one line for each place that any object is in, with the warnings last.
func tellPlaces(term cluster.Reporter, groups map[place]group) {
	for _, p := range slices.SortedFunc(maps.Keys(groups), func(a, b place) int {
		return cmp.Or(cmp.Compare(a.whyNone, b.whyNone), cmp.Compare(a.environment, b.environment))
	}) {
		who, are := groups[p].first.String(), "is"
		if count := groups[p].count; count > 1 {
			who, are = terminal.Count(count, "object"), "are"
		}
		if p.environment == "" {
			term.Warnf("nobody works on %s. %s", who, p.whyNone)
		} else {
			term.Notef("%s %s with %s.", who, are, p.environment)
		}
	}
}
