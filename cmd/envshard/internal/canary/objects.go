package canary

import (
	"context"
	"fmt"
	"iter"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/rollout"
)

// readObjects begins to mirror the objects of the scope, unless it has.
func (c *Session) readObjects(ctx context.Context) error {
	s, err := c.Observer.Snapshot()
	if err != nil || c.mirror != nil {
		return err
	}
	namespace := c.Scope.Namespace
	if namespace != "" {
		// A canary that is limited to a mistyped namespace would pass every step.
		if _, err := c.Connection.Get(ctx, cluster.NamespaceKind(), "", namespace); apierrors.IsNotFound(err) {
			return fmt.Errorf("there is no namespace %q", namespace)
		}
	}
	mirror := c.Connection.NewMirror()
	if err := mirror.AddNamespaces(ctx, namespace); err != nil {
		return err
	}
	for _, kind := range c.Operator.Kinds {
		if s.Abandoned(kind) || (namespace != "" && !kind.Namespaced) {
			continue
		}
		if err := mirror.Add(ctx, cluster.Scope{Kind: kind, Namespace: namespace, Selector: c.Scope.Selector}); err != nil {
			return err
		}
	}
	mirror.Follow(ctx)
	c.mirror, c.marked = mirror, map[types.UID]bool{}
	return nil
}

// A placed is an object, and the environment that has claimed it.
type placed struct {
	cluster.Object
	subject decision.Object
	holder  string
	// movable says that both environments would reconcile it.
	movable bool
}

func (c *Session) objects(s *cluster.Snapshot) iter.Seq[placed] {
	return func(yield func(placed) bool) {
		routes := c.mirror.NamespaceRoutes(c.Operator)
		defaults, _ := s.Environment(c.Operator.DefaultEnvironment)
		for _, object := range c.mirror.Objects(c.Operator.Kinds...) {
			claim, claimed := format.ParseReference(object.Annotations[c.Operator.Keys.Claim])
			if claimed && !c.Operator.Claimed(object) {
				continue // It is another installation's.
			}
			subject := c.Operator.Subject(object)
			subject.NamespaceRoute, subject.TerminatingSince = routes[object.Namespace], s.Now
			_, shared := cluster.FindKind(defaults.Profile.Kinds, object.Kind)
			c.marked[object.UID] = shared && (c.marked[object.UID] || c.Operator.Marked(object))
			if !yield(placed{object, subject, claim.Environment, c.marked[object.UID]}) {
				return
			}
		}
	}
}

// destination returns the environment to which a percentage moves the object, or "" if it stays.
func (o placed) destination(view *decision.View, s *cluster.Snapshot) string {
	route := view.Resolve(o.subject, s.Now)
	if o.movable && o.holder != route.Environment && (route.Source == decision.FromCanary || route.Source == decision.FromDefault) {
		return route.Environment
	}
	return ""
}

// count compares the two environments, and counts the objects that have yet to move between them.
// It goes by the objects' claims, since the instances' Leases trail those by seconds.
func (c *Session) count(s *cluster.Snapshot) (_ report.Comparison, moving int) {
	held := map[string]int{}
	for o := range c.objects(s) {
		if held[o.holder]++; o.destination(s.View(""), s) != "" {
			moving++
		}
	}
	comparison := report.Compare(s, c.Name)
	comparison.Canary.Objects, comparison.Default.Objects = held[c.Name], held[c.Operator.DefaultEnvironment]
	return comparison, moving
}

// A Preview is what a command would move.
type Preview struct {
	// Objects counts those of the scope, whether they move or not.
	Objects int `json:"objects"`
	// Moves are in the order of the steps.
	Moves []Move `json:"moves"`
}

// A Move is that of one object.
type Move struct {
	Object report.Reference `json:"object"`
	From   string           `json:"from"`
	To     string           `json:"to"`
	// Percent is the step at which it moves.
	Percent int `json:"percent"`
}

// Preview makes the checks of [Session.Start], or for a plan with no step those of [Session.Abort], and writes nothing.
func (c *Session) Preview(ctx context.Context, plan rollout.Plan, mayLower bool) (Preview, error) {
	s, next, err := c.pretend(ctx, plan, mayLower)
	if err != nil {
		return Preview{}, err
	}
	view, err := s.ViewWith(next)
	if err != nil {
		return Preview{}, err
	}
	steps := []int{0}
	if len(plan.Steps) > 0 {
		steps = slices.DeleteFunc(slices.Clone(plan.Steps), func(percent int) bool { return percent < next.Percent })
	}
	objects := slices.Collect(c.objects(s))
	preview := Preview{Objects: len(objects), Moves: []Move{}}
	for _, percent := range steps {
		view := view.AtPercent(percent)
		for i, o := range objects {
			if to := o.destination(view, s); to != "" {
				preview.Moves, objects[i].holder = append(preview.Moves, Move{report.ReferenceTo(o.Object), o.holder, to, percent}), to
			}
		}
	}
	return preview, nil
}

// pretend returns the canary that the command would store.
func (c *Session) pretend(ctx context.Context, plan rollout.Plan, mayLower bool) (s *cluster.Snapshot, next format.Canary, err error) {
	if len(plan.Steps) > 0 {
		if s, err = c.checkReady(ctx); err == nil {
			next, err = c.started(s, s.Canary, plan, mayLower)
		}
		return s, next, err
	}
	if err = c.checkAbort(); err == nil {
		err = c.readObjects(ctx)
	}
	if err == nil {
		s, err = c.Observer.Snapshot()
	}
	return s, format.Canary{Environment: c.Name}, err
}
