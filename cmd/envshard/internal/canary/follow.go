package canary

import (
	"context"
	"errors"
	"fmt"
	"time"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/cmd/envshard/internal/terminal"
	"envshard.dev/envshard/internal/rollout"
)

// A RollbackError says that the leader found the canary worse than the default environment.
type RollbackError struct {
	// Comparison is from just before the rollback.
	Comparison report.Comparison
}

func (e *RollbackError) Error() string { return e.Comparison.Rollout.Summary }

// checkRunning fails once the session's rollout has gone back, or another has taken its place.
func (c *Session) checkRunning(s *cluster.Snapshot) error {
	switch stored := s.Canary; {
	case stored.Number != c.number || stored.Environment != c.Name:
		return fmt.Errorf("somebody else has set the canary to %d%%, so this rollout ends and leaves it there", max(stored.Percent, stored.Next()))
	case stored.State == rollout.RolledBack:
		comparison := report.Compare(s, c.Name)
		if n := len(stored.History); n > 0 {
			comparison = comparison.At(stored.History[n-1])
		}
		return &RollbackError{comparison}
	case !stored.Active():
		return errors.New(stored.Describe())
	default:
		return nil
	}
}

// Follow returns once the rollout that was started has passed its last step. It calls moved when a
// step's objects have moved, with the time for which that step is watched, and passed when it has passed.
func (c *Session) Follow(ctx context.Context, moved func(report.Comparison, time.Duration), passed func(report.Comparison)) error {
	movedAt, passedAt := 0, 0
	return c.poll(ctx, func(s *cluster.Snapshot) (bool, error) {
		stored := s.Canary
		for _, step := range stored.History {
			if stored.Number == c.number && !step.Failed && step.Percent > passedAt {
				passedAt = step.Percent
				passed(report.Compare(s, c.Name).At(step))
			}
		}
		if err := c.checkRunning(s); err != nil || stored.State == rollout.Completed {
			return true, err
		}
		if stored.State == rollout.Preparing || report.RolloutWaits(s) {
			c.showWait(s)
		} else if movedAt != stored.Percent {
			if now, moving := c.count(s); moving > 0 {
				c.Term.Progressf("Waiting for %s to move", terminal.Count(moving, "object"))
			} else {
				movedAt = stored.Percent
				moved(now, max(stored.Plan.Interval.Duration, s.Figures(c.Name).LeaseDuration()))
			}
		}
		return false, nil
	})
}

// showWait says why the next step is not taken yet.
func (c *Session) showWait(s *cluster.Snapshot) {
	if report.RolloutWaits(s) {
		c.Term.Progressf("Waiting for the end of a pause, which \"%s status\" shows", c.Program)
	} else {
		c.Term.Progressf("Waiting for %q to say which objects fail already", c.Operator.DefaultEnvironment)
	}
}

// AwaitStep returns once the first step of the rollout that was started has its objects.
func (c *Session) AwaitStep(ctx context.Context) (report.Comparison, error) {
	began := time.Now()
	err := c.poll(ctx, func(s *cluster.Snapshot) (bool, error) {
		if err := c.checkRunning(s); err != nil || s.Canary.State != rollout.Preparing {
			return true, err
		}
		if c.showWait(s); time.Since(began) > c.Timeout {
			return true, fmt.Errorf("%q has not taken the step for %s, and will when it can. \"%s status\" says why", c.Operator.DefaultEnvironment, terminal.Duration(c.Timeout), c.Program)
		}
		return false, nil
	})
	if err != nil {
		return report.Comparison{}, err
	}
	return c.awaitMoves(ctx, c.checkRunning)
}

// AwaitReturn returns once the default environment has the objects back.
func (c *Session) AwaitReturn(ctx context.Context) (report.Comparison, error) {
	return c.awaitMoves(ctx, func(*cluster.Snapshot) error { return nil })
}

// Now describes both environments, and waits for nothing.
func (c *Session) Now(ctx context.Context) (report.Comparison, error) {
	if err := c.readObjects(ctx); err != nil {
		return report.Comparison{}, err
	}
	s, err := c.Observer.Snapshot()
	if err != nil {
		return report.Comparison{}, err
	}
	now, _ := c.count(s)
	return now, nil
}

// awaitMoves returns once every object is where the percentage puts it, or check fails.
func (c *Session) awaitMoves(ctx context.Context, check func(*cluster.Snapshot) error) (now report.Comparison, _ error) {
	if err := c.readObjects(ctx); err != nil {
		return now, err
	}
	left, movedAt := 0, time.Now()
	err := c.poll(ctx, func(s *cluster.Snapshot) (bool, error) {
		last := left
		if now, left = c.count(s); left != last {
			movedAt = time.Now()
		}
		if err := check(s); err != nil || left == 0 {
			return true, err
		}
		if time.Since(movedAt) > c.Timeout {
			return true, fmt.Errorf("no object has moved for %s, with %d to go. \"%s status\" says why", terminal.Duration(c.Timeout), left, c.Program)
		}
		c.Term.Progressf("Waiting for %s to move", terminal.Count(left, "object"))
		return false, nil
	})
	return now, err
}

// poll outlasts an outage of the API server that is shorter than the timeout. The objects must have been read.
func (c *Session) poll(ctx context.Context, done func(*cluster.Snapshot) (bool, error)) error {
	defer c.Term.EndProgress()
	answeredAt := time.Now()
	return cluster.PollEvery(ctx, c.mirror.Pace(), func() (bool, error) {
		s, err := c.Observer.Confirm(ctx)
		switch {
		case err == nil:
			answeredAt = time.Now()
			return done(s)
		case time.Since(answeredAt) < c.Timeout:
			c.Term.Progressf("Waiting for the cluster to answer: %v", err)
			return false, nil
		default:
			return false, fmt.Errorf("cannot follow the canary, whose rollout does not depend on this command: %w", err)
		}
	})
}
