// Package route sets and clears the routes of objects and of namespaces.
package route

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/cmd/envshard/internal/target"
	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/format"
)

// A Route is a list of environments that may be written to a target.
type Route struct {
	target   target.Target
	carriers []cluster.Object
	// value is empty to clear the route.
	value string
}

// New checks that a target may be routed to some environments, or with none have its routes
// cleared. force accepts an environment that has never run.
func New(t target.Target, environments []string, force bool) (Route, error) {
	carriers, err := findCarriers(t, len(environments) == 0)
	if err == nil && !force {
		err = checkEnvironments(t.Operator, environments)
	}
	return Route{t, carriers, strings.Join(environments, ",")}, err
}

// Write returns what became of each object that it got to, also beside an error.
func (r Route) Write(ctx context.Context, dryRun cluster.DryRun) ([]report.Change, error) {
	operator, done := r.target.Operator, report.Change{Result: report.Routed, To: r.value}
	if r.value == "" {
		done.Result = report.Unrouted
	}
	return r.target.Edit(ctx, "Routing", r.carriers, dryRun, done, func(object cluster.Object) (decision.Patch, error) {
		if current, set := object.Annotations[operator.Keys.Route]; current == r.value && set == (r.value != "") {
			return nil, nil
		}
		return decision.AnnotatePatch(operator.Subject(object), operator.Keys.Route, r.value), nil
	})
}

// findCarriers returns what is to carry the route, if it may be written.
func findCarriers(t target.Target, clearing bool) ([]cluster.Object, error) {
	if err := t.NonEmpty(); err != nil {
		return nil, err
	}
	carriers, vouched := t.Objects, sets.Set[string]{}
	if len(t.Namespaces) > 0 {
		carriers = t.Namespaces
		// A namespace has no claim as a rule, so the objects in it speak for it.
		for _, object := range t.Objects {
			if t.Operator.Claimed(object) {
				vouched.Insert(object.Namespace)
			}
		}
	}
	// The usual key follows from the operator's name, so a stranger's Lease has
	// no say in which annotation we set. Less than a claim will do for that one.
	key := t.Operator.Keys.Route
	usualKey := key == format.DefaultKeys(t.Operator.Name).Route
	for _, carrier := range carriers {
		// A route to an absent environment costs an object its claim, and must still be undone.
		_, routed := carrier.Annotations[key]
		if usualKey && (clearing || routed || vouched.Has(carrier.Name)) {
			continue
		}
		if err := t.Operator.Trust(carrier); err != nil {
			return nil, err
		}
	}
	return carriers, nil
}

func checkEnvironments(operator cluster.Operator, route []string) error {
	for _, name := range route {
		if !slices.Contains(operator.Environments, name) {
			nearest, _ := report.Nearest(name, operator.Environments)
			return fmt.Errorf("%s has no environment %q. Did you mean %q? These exist: %s. To route to one that has yet to start, add --force",
				operator.Name, name, nearest, strings.Join(operator.Environments, ", "))
		}
	}
	return nil
}
