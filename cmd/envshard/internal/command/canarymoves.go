package command

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/cmd/envshard/internal/terminal"
	"envshard.dev/envshard/sharding"
)

var errNotMoving = errors.New("no object has moved")

// A canary is one run of that command.
type canary struct {
	*app
	canaryOptions
	name       string
	operator   cluster.Operator
	connection *cluster.Connection
	observer   *cluster.Observer
	// mirror is nil until follow. marked has the objects that the operator was seen to
	// have, which tells one between two owners from one that it does not watch.
	mirror *cluster.Mirror
	marked map[types.UID]bool
}

func (a *app) findCanary(ctx context.Context, name string, o canaryOptions) (*canary, error) {
	connection, operators, err := a.findOperators(ctx)
	if err != nil {
		return nil, err
	}
	if fitting := slices.DeleteFunc(slices.Clone(operators), func(o cluster.Operator) bool { return !slices.Contains(o.Environments, name) }); len(fitting) > 0 {
		operators = fitting
	}
	if len(operators) > 1 {
		return nil, ambiguous(operators)
	}
	c := &canary{app: a, canaryOptions: o, name: name, operator: operators[0], connection: connection, marked: map[types.UID]bool{}}
	if c.observer, err = connection.Observe(ctx, c.operator); err != nil {
		return nil, err
	}
	snapshot, err := c.observer.Snapshot()
	if err == nil && name == c.operator.DefaultEnvironment && name != snapshot.Canary.Environment {
		err = fmt.Errorf("%q is the default environment. Start the new build with another --environment, and name that", name)
	}
	return c, err
}

func (c *canary) checkExists(s *cluster.Snapshot) error {
	if _, exists := s.Environment(c.name); exists || s.Canary.Environment == c.name {
		return nil
	}
	if meant, near := report.Nearest(c.name, c.operator.Environments); near {
		return fmt.Errorf("%s has no environment %q. Did you mean %q?", c.operator.Name, c.name, meant)
	}
	return fmt.Errorf("%s has no environment %q. Start the new build with --environment %s", c.operator.Name, c.name, c.name)
}

func (c *canary) checkNoOther(stored sharding.Canary) error {
	if stored.Percent > 0 && stored.Environment != c.name {
		return fmt.Errorf("the canary of %s is %q, at %d%%, and there can be only one. \"%s canary %s --abort\" ends it",
			c.operator.Name, stored.Environment, stored.Percent, c.program, stored.Environment)
	}
	return nil
}

// prepare checks that the canary can take objects, and returns the moment before it does.
func (c *canary) prepare(ctx context.Context) (report.Moment, error) {
	environments := []string{c.operator.DefaultEnvironment, c.name}
	if err := c.observer.Require(ctx, environments, "have a canary", func(i sharding.Instance) bool { return i.CanCanary }); err != nil {
		return report.Moment{}, err
	}
	snapshot, err := c.observer.Settle(ctx, (&reading{timeout: c.timeout}).patience())
	if err != nil {
		return report.Moment{}, err
	}
	if err := c.checkExists(snapshot); err != nil {
		return report.Moment{}, err
	}
	if e, _ := snapshot.Environment(c.name); e.Presence != sharding.Staffed {
		return report.Moment{}, fmt.Errorf("%q has no working instance. Start the new build with --environment %s", c.name, c.name)
	}
	if err := c.follow(ctx); err != nil {
		return report.Moment{}, err
	}
	now, _ := c.count(snapshot)
	return now, nil
}

// follow begins to mirror the operator's objects, unless it has.
func (c *canary) follow(ctx context.Context) error {
	snapshot, err := c.observer.Snapshot()
	if err != nil || c.mirror != nil {
		return err
	}
	mirror := c.connection.NewMirror()
	if err := mirror.AddNamespaces(ctx, ""); err != nil {
		return err
	}
	for _, kind := range slices.DeleteFunc(slices.Clone(c.operator.Kinds), snapshot.Abandoned) {
		if err := mirror.Add(ctx, cluster.Scope{Kind: kind}); err != nil {
			return err
		}
	}
	mirror.Follow(ctx)
	c.mirror = mirror
	return nil
}

// count counts each environment's objects, and those that have yet to move to or from the canary.
func (c *canary) count(s *cluster.Snapshot) (_ report.Moment, moving int) {
	now, routes := report.Moment{Snapshot: s, Objects: map[string]int{}, Paused: map[string]int{}}, c.mirror.NamespaceRoutes(c.operator)
	defaults, _ := s.Environment(c.operator.DefaultEnvironment)
	for _, object := range c.mirror.Objects(c.operator.Kinds...) {
		claim, claimed := sharding.ParseReference(object.Annotations[c.operator.Keys.Claim])
		if claimed && !c.operator.Claimed(object) {
			continue // It is another installation's.
		}
		subject := c.operator.Subject(object)
		subject.NamespaceRoute, subject.TerminatingSince = routes[object.Namespace], s.Now
		route := s.View("").Resolve(subject, s.Now)
		now.Objects[claim.Environment]++
		if _, paused := c.operator.Keys.PauseOf(subject.Meta, claim.Environment); paused {
			now.Paused[claim.Environment]++
		}
		// An object of a kind that only the canary has can go nowhere.
		_, shared := cluster.FindKind(defaults.Profile.Kinds, object.Kind)
		c.marked[object.UID] = shared && (c.marked[object.UID] || c.operator.Marked(object))
		if c.marked[object.UID] && claim.Environment != route.Environment && (route.Source == sharding.FromCanary || route.Source == sharding.FromDefault) {
			moving++
		}
	}
	return now, moving
}

// awaitMoves returns once every object is where the percentage puts it. check may be nil.
func (c *canary) awaitMoves(ctx context.Context, check func(*cluster.Snapshot) error) (now report.Moment, _ error) {
	if err := c.follow(ctx); err != nil {
		return now, err
	}
	left, movedAt := 0, time.Now()
	err := c.poll(ctx, check, func(s *cluster.Snapshot) (bool, error) {
		last := left
		if now, left = c.count(s); left != last {
			movedAt = time.Now()
		}
		switch {
		case left == 0 || (!c.wait && check == nil):
			return true, nil
		case time.Since(movedAt) > c.timeout:
			return false, fmt.Errorf("%w for %s, with %d to go. \"%s status\" says why", errNotMoving, terminal.Duration(c.timeout), left, c.program)
		}
		c.term.Progressf("Waiting for %s to move", terminal.Count(left, "object"))
		return false, nil
	})
	return now, err
}

// poll outlasts an outage of the API server, in which nothing can be judged. check may be nil.
func (c *canary) poll(ctx context.Context, check func(*cluster.Snapshot) error, done func(*cluster.Snapshot) (bool, error)) error {
	defer c.term.EndProgress()
	answeredAt := time.Now()
	return cluster.Poll(ctx, func() (bool, error) {
		snapshot, err := c.observer.Confirm(ctx)
		if err != nil && time.Since(answeredAt) < c.timeout {
			c.term.Progressf("Waiting for the cluster to answer: %v", err)
			return false, nil
		}
		if answeredAt = time.Now(); err == nil && check != nil {
			err = check(snapshot)
		}
		if err != nil {
			return false, err
		}
		return done(snapshot)
	})
}
