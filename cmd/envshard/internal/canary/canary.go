// Package canary starts, follows and aborts a rollout. It judges nothing: the plan goes
// into the canary's Lease, and the default environment's leader carries it out.
package canary

import (
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/roster"
	"envshard.dev/envshard/internal/rollout"
)

// A Session is one command's work on one environment of one operator.
type Session struct {
	Connection *cluster.Connection
	Observer   *cluster.Observer
	Operator   cluster.Operator
	// Name is the canary's environment.
	Name string
	// Scope is the objects that the user has chosen. Only these are read and counted.
	Scope rollout.Scope
	// Timeout is how long to wait while no object moves, or the cluster does not answer.
	Timeout time.Duration
	// Term shows progress. Program is how the user calls the CLI, for advice in errors.
	Term    cluster.Reporter
	Program string

	// number is that of the rollout that the session has started, or has found running.
	number int
	// mirror is nil until the objects are needed. marked has those that the operator was seen
	// to have, which tells one between two owners from one that it does not watch.
	mirror *cluster.Mirror
	marked map[types.UID]bool
}

// Start stores a plan. If that very plan is running, it stores nothing, and the session follows that.
// mayLower lets a plan that ends below the present percentage take objects back.
func (c *Session) Start(ctx context.Context, plan rollout.Plan, mayLower bool) error {
	s, err := c.checkReady(ctx)
	if err != nil {
		return err
	}
	return c.Observer.EditCanary(ctx, func(stored format.Canary, _ error) (format.Canary, error) {
		next, err := c.started(s, stored, plan, mayLower)
		if c.number = next.Number; err == nil && next.Number == stored.Number {
			err = cluster.ErrUnchanged
		}
		return next, err
	})
}

// started returns what is to be stored once a plan has been started.
func (c *Session) started(s *cluster.Snapshot, stored format.Canary, plan rollout.Plan, mayLower bool) (format.Canary, error) {
	e := s.Figures(c.Name)
	build, _, _ := e.Build()
	running := stored.Active() && stored.Admits(build)
	switch err := c.checkNoOther(stored); {
	case err != nil:
		return stored, err
	case running && stored.Plan.Scope != plan.Scope:
		return stored, fmt.Errorf("%q is at %d%% of %s. Give the same -n and -l, or begin again after \"%s canary %s --abort\"",
			c.Name, stored.Percent, describeScope(stored.Plan.Scope), c.Program, c.Name)
	case running && stored.Plan.Equal(plan) && stored.Percent <= slices.Max(plan.Steps):
		return stored, nil
	case running && !mayLower && stored.Percent > slices.Max(plan.Steps):
		return stored, fmt.Errorf("%q is at %d%%, above every step. To go down, use --percent", c.Name, stored.Percent)
	default:
		return stored.Start(e, plan, time.Now()), nil
	}
}

func describeScope(scope rollout.Scope) string {
	if scope == (rollout.Scope{}) {
		return "all objects"
	}
	return "the objects of " + scope.String()
}

// Abort sets the percentage to 0. It waits for nothing before it writes.
func (c *Session) Abort(ctx context.Context) error {
	if err := c.checkAbort(); err != nil {
		return err
	}
	return c.Observer.EditCanary(ctx, func(stored format.Canary, unreadable error) (format.Canary, error) {
		if err := c.checkNoOther(stored); err != nil {
			return stored, err
		}
		if unreadable == nil && (stored.Environment != c.Name || !open(stored)) {
			return stored, cluster.ErrUnchanged
		}
		stored.Environment, stored.Number = c.Name, stored.Number+1
		return stored.End("somebody has aborted it", time.Now()), nil
	})
}

// open reports whether an abort has anything to end: a rollout, or the news of its rollback.
func open(c format.Canary) bool { return c.Active() || c.State == rollout.RolledBack }

func (c *Session) checkAbort() error {
	s, err := c.Observer.Snapshot()
	if err != nil {
		return err
	}
	switch stored := s.Canary; {
	case !stored.Active() && s.UnreadableCanary == nil:
		return c.checkExists(s) // There is nothing to take back, so a name that is not known is a mistake.
	case stored.Active() && stored.Environment == c.Name && c.Scope != rollout.Scope{} && c.Scope != stored.Plan.Scope:
		return fmt.Errorf("%q is at %d%% of %s, and an abort takes them all back. Leave out -n and -l", c.Name, stored.Percent, describeScope(stored.Plan.Scope))
	default:
		return c.checkNoOther(stored)
	}
}

// Compare describes both environments as they are now.
func (c *Session) Compare(ctx context.Context) (report.Comparison, error) {
	s, err := c.settle(ctx)
	if err == nil {
		err = c.readObjects(ctx)
	}
	if err != nil {
		return report.Comparison{}, err
	}
	comparison, _ := c.count(s)
	return comparison, nil
}

// settle returns once it is known which instances are alive, or after the timeout.
func (c *Session) settle(ctx context.Context) (*cluster.Snapshot, error) {
	began := time.Now()
	s, err := c.Observer.Settle(ctx, func(*cluster.Snapshot) bool { return time.Since(began) >= c.Timeout })
	if err != nil {
		return nil, err
	}
	return s, c.checkExists(s)
}

// checkReady checks that the canary can take objects, and that a leader can watch it.
func (c *Session) checkReady(ctx context.Context) (*cluster.Snapshot, error) {
	environments := []string{c.Operator.DefaultEnvironment, c.Name}
	if err := c.Observer.Require(ctx, environments, "have a canary that the cluster watches", func(i roster.Instance) bool { return i.CanRollOut }); err != nil {
		return nil, err
	}
	s, err := c.settle(ctx)
	if err != nil {
		return nil, err
	}
	e := s.Figures(c.Name)
	switch _, _, single := e.Build(); {
	case len(e.Instances) == 0:
		return nil, fmt.Errorf("%q has no working instance. Start the new build with --environment %s", c.Name, c.Name)
	case !single:
		return nil, fmt.Errorf("%q runs more than one build, and a percentage belongs to one. Wait until it has been updated, or stop the others", c.Name)
	case len(s.Figures(c.Operator.DefaultEnvironment).Instances) == 0:
		return nil, fmt.Errorf("%q has no working instance, and its leader is what carries out a rollout. Start it first", c.Operator.DefaultEnvironment)
	}
	return s, c.readObjects(ctx)
}

func (c *Session) checkExists(s *cluster.Snapshot) error {
	if _, exists := s.Environment(c.Name); exists || s.Canary.Environment == c.Name {
		return nil
	}
	if meant, near := report.Nearest(c.Name, c.Operator.Environments); near {
		return fmt.Errorf("%s has no environment %q. Did you mean %q?", c.Operator.Name, c.Name, meant)
	}
	return fmt.Errorf("%s has no environment %q. Start the new build with --environment %s", c.Operator.Name, c.Name, c.Name)
}

func (c *Session) checkNoOther(stored format.Canary) error {
	if stored.Active() && stored.Environment != c.Name {
		return fmt.Errorf("the canary of %s is %q, at %d%%, and there can be only one. \"%s canary %s --abort\" ends it",
			c.Operator.Name, stored.Environment, stored.Percent, c.Program, stored.Environment)
	}
	return nil
}
