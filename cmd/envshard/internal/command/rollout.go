package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/cmd/envshard/internal/terminal"
	"envshard.dev/envshard/sharding"
)

// A failedStep says in what the canary was worse.
type failedStep string

func (f failedStep) Error() string { return string(f) }

// A rollout takes a canary up through its steps.
type rollout struct {
	*canary
	judge report.Rollout
	// stored is what the canary's Lease must say. If it does not, somebody else has taken over.
	stored sharding.Canary
}

func (c *canary) rollOut(ctx context.Context) error {
	start, err := c.prepare(ctx)
	if err != nil {
		return err
	}
	if err := c.checkNoOther(start.Canary); err != nil {
		return err
	}
	r := &rollout{canary: c, judge: report.Rollout{Canary: c.name, Start: start}, stored: start.Canary}
	// A rollout that was interrupted goes on where it was.
	steps := slices.DeleteFunc(slices.Clone(c.steps), func(percent int) bool { return percent < r.stored.Percent })
	if len(steps) == 0 {
		return fmt.Errorf("%q is at %d%%, above every step. To go down, use --percent", c.name, r.stored.Percent)
	}
	var last report.Comparison
	for _, percent := range steps {
		last, err = r.step(ctx, percent)
		if failed, ok := errors.AsType[failedStep](err); ok {
			return r.rollBack(ctx, last, failed)
		}
		if ctx.Err() != nil {
			c.term.Notef("%s stays at %d%%. Run the command again to go on, or use --abort.", c.name, r.stored.Percent)
		}
		if err != nil {
			return err
		}
		if !c.output.Structured() {
			_ = c.print(last) // Only encoding can fail.
			c.term.Printf(terminal.Good, "%s", verdictOf(last))
			c.term.Printf(terminal.Plain, "")
		}
	}
	c.term.Notef("To finish, upgrade %q, run \"%s canary %s --abort\", and remove the canary.", c.operator.DefaultEnvironment, c.program, c.name)
	if c.output.Structured() {
		return c.print(last)
	}
	return nil
}

func verdictOf(c report.Comparison) string {
	if c.Canary.Objects == 0 {
		return "It got no object, so this step shows only that it runs."
	}
	return fmt.Sprintf("It is no worse than %s.", c.Default.Environment)
}

func (r *rollout) set(ctx context.Context, percent int) error {
	next := sharding.Canary{Environment: r.name, Percent: percent, Before: r.judge.Start.Baseline()}
	err := r.observer.SetCanary(ctx, next, r.checkStored)
	if err == nil {
		r.stored = next
	}
	return err
}

func (r *rollout) checkStored(stored sharding.Canary) error {
	if stored != r.stored {
		return fmt.Errorf("somebody else has set the canary to %d%%, so this rollout ends and leaves it there", stored.Percent)
	}
	return nil
}

// step returns the comparison also with a [failedStep].
func (r *rollout) step(ctx context.Context, percent int) (comparison report.Comparison, _ error) {
	began, err := r.watch(ctx, 0, nil)
	if err != nil {
		return comparison, err
	}
	if err := r.set(ctx, percent); err != nil {
		return comparison, err
	}
	latest := began.Snapshot
	check := func(s *cluster.Snapshot) error {
		latest = s
		if err := r.checkStored(s.Canary); err != nil {
			return err
		}
		return failed(r.judge.Broken(s))
	}
	err = r.try(ctx, began, check)
	ended, _ := r.count(latest)
	return ended.Compare(r.name, &began), err
}

// try lets the canary work on a step's objects, and judges it.
func (r *rollout) try(ctx context.Context, began report.Moment, check func(*cluster.Snapshot) error) error {
	moved, err := r.awaitMoves(ctx, check)
	if errors.Is(err, errNotMoving) {
		return failedStep(err.Error())
	} else if err != nil {
		return err
	}
	// It takes most of a lease duration until a Lease shows an object as failing.
	interval := r.interval
	e, _ := moved.Environment(r.name)
	for _, i := range e.Instances {
		interval = max(interval, i.Duration)
	}
	r.term.Notef("%s. Watching it for %s.", headline(moved.Compare(r.name, nil)), terminal.Duration(interval))
	halfway, err := r.watch(ctx, interval/2, check)
	if err != nil {
		return err
	}
	ended, err := r.watch(ctx, interval/2, check)
	if err != nil {
		return err
	}
	// An instance that has just crashed looks alive, until it fails to renew.
	over := time.Now()
	err = r.poll(ctx, check, func(s *cluster.Snapshot) (bool, error) {
		e, _ := s.Environment(r.name)
		ended.Snapshot = s
		return !slices.ContainsFunc(e.Instances, func(i sharding.Instance) bool {
			state := s.Liveness(r.name, i)
			return state == cluster.Unconfirmed || (state == cluster.Live && i.Silence >= time.Since(over))
		}), nil
	})
	return cmp.Or(err, failed(r.judge.Worse(began, halfway, ended)))
}

func failed(why string) error {
	if why == "" {
		return nil
	}
	return failedStep(why)
}

// watch lets some time pass, and returns the moment at its end.
func (r *rollout) watch(ctx context.Context, period time.Duration, check func(*cluster.Snapshot) error) (now report.Moment, _ error) {
	end := time.Now().Add(period)
	err := r.poll(ctx, check, func(s *cluster.Snapshot) (bool, error) {
		if time.Now().Before(end) {
			return false, nil
		}
		now, _ = r.count(s)
		return true, nil
	})
	return now, err
}

func (r *rollout) rollBack(ctx context.Context, last report.Comparison, why failedStep) error {
	last.RolledBack = string(why)
	if err := r.set(ctx, 0); err != nil {
		return fmt.Errorf("%q failed at %d%%: %w. It could not be set back to 0: %w", r.name, last.Percent, why, err)
	}
	if err := r.print(last); err != nil {
		return err
	}
	if _, err := r.awaitMoves(ctx, nil); err != nil {
		r.term.Warnf("not every object is back: %v", err)
	}
	return fmt.Errorf("%q went back from %d%% to 0: %w", r.name, last.Percent, why)
}
