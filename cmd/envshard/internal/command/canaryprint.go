package command

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"envshard.dev/envshard/cmd/envshard/internal/canary"
	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/cmd/envshard/internal/terminal"
	"envshard.dev/envshard/internal/rollout"
)

// A canaryRun is one run of "envshard canary". This file has what it prints.
type canaryRun struct {
	*app
	canaryOptions
	session *canary.Session
}

func (r canaryRun) run(ctx context.Context) error {
	plan, mayLower := r.plan(r.session.Scope), len(r.percent) > 0
	switch {
	case r.dryRun:
		preview, err := r.session.Preview(ctx, plan, mayLower)
		if err != nil {
			return err
		}
		return r.printPreview(preview)
	case r.abort:
		if err := r.session.Abort(ctx); err != nil {
			return err
		}
		return r.await(ctx, 0, r.session.AwaitReturn)
	case len(plan.Steps) == 0:
		return r.compare(ctx)
	}
	if err := r.session.Start(ctx, plan, mayLower); err != nil {
		return err
	}
	var err error
	if r.wait && len(r.steps) > 0 {
		err = r.follow(ctx)
	} else {
		err = r.await(ctx, plan.Steps[len(plan.Steps)-1], r.session.AwaitStep)
	}
	if rollback, ok := errors.AsType[*canary.RollbackError](err); ok {
		if err := r.print(rollback.Comparison); err != nil {
			return err
		}
		if _, err := r.session.AwaitReturn(ctx); err != nil {
			r.term.Warnf("not every object is back: %v", err)
		}
	} else if ctx.Err() != nil {
		r.term.Notef("Stopped following. The rollout goes on in the cluster, and is rolled back there if need be. "+
			"Run the command again to follow it, or \"%s canary %s --abort\" to end it.", r.program, r.session.Name)
	}
	return err
}

func (r canaryRun) compare(ctx context.Context) error {
	comparison, err := r.session.Compare(ctx)
	if err != nil {
		return err
	}
	if scope := r.session.Scope; scope != (rollout.Scope{}) {
		r.term.Notef("Objects counts those of %s. The other figures are of whole instances.", scope)
	}
	if err := r.print(comparison); err != nil || r.output.Structured() || comparison.Rollout == nil {
		return err
	}
	r.printRollout(comparison.Rollout)
	return nil
}

// await says where the canary is once wait has returned, or without --wait where it is going.
func (r canaryRun) await(ctx context.Context, percent int, wait func(context.Context) (report.Comparison, error)) error {
	if !r.wait && !r.output.Structured() {
		r.term.Printf(terminal.Plain, "%s is on its way to %d%%", r.session.Name, percent)
		return nil
	} else if !r.wait {
		wait = r.session.Now
	}
	now, err := wait(ctx)
	switch {
	case err != nil:
		return err
	case r.output.Structured():
		return r.print(now)
	}
	r.term.Printf(terminal.Plain, "%s", now.Headline())
	return nil
}

func (r canaryRun) follow(ctx context.Context) error {
	var last report.Comparison
	err := r.session.Follow(ctx, func(moved report.Comparison, interval time.Duration) {
		r.term.Notef("%s. Watching it for %s.", moved.Headline(), terminal.Duration(interval))
	}, func(passed report.Comparison) {
		if last = passed; r.output.Structured() {
			return
		}
		verdict := fmt.Sprintf("It is no worse than %s.", passed.Default.Environment)
		if passed.Canary.Objects == 0 {
			verdict = "It got no object, so this step shows only that it runs."
		}
		_ = r.print(passed) // Only encoding can fail.
		r.term.Printf(terminal.Good, "%s", verdict)
		r.term.Printf(terminal.Plain, "")
	})
	if err != nil {
		return err
	}
	r.term.Notef("To finish, upgrade %q, run \"%s canary %s --abort\", and remove the canary.", r.session.Operator.DefaultEnvironment, r.program, r.session.Name)
	if r.output.Structured() {
		return r.print(last)
	}
	return nil
}

func (r canaryRun) print(comparison report.Comparison) error {
	if r.output.Structured() {
		return terminal.Encode(r.term, r.output, comparison)
	}
	r.term.Printf(terminal.Heading, "%s", comparison.Headline())
	r.term.Table(comparison.Rows())
	r.printProblems(comparison.Problems, true)
	return nil
}

// printRollout prints the line that "status" has too.
func (a *app) printRollout(r *report.Rollout) {
	a.term.Printf(terminal.Notice, "Rollout: %s (since %s)", terminal.Shorten(r.Summary, 500), r.Since.Local().Format(time.DateTime))
}

func (r canaryRun) printPreview(preview canary.Preview) error {
	defer r.term.Notef("%d of %s would move. This was a dry run.", len(preview.Moves), terminal.Count(preview.Objects, "object"))
	if r.output.Structured() {
		return terminal.Encode(r.term, r.output, preview)
	}
	rows := [][]string{{"NAMESPACE", "NAME", "FROM", "TO", "AT"}}
	for _, m := range preview.Moves {
		rows = append(rows, []string{m.Object.Namespace, strings.ToLower(m.Object.Kind) + "/" + m.Object.Name, m.From, m.To, strconv.Itoa(m.Percent) + "%"})
	}
	if len(preview.Moves) > 0 {
		r.term.Table(rows)
	}
	return nil
}
