package command

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/sharding"
)

type pauseOptions struct {
	selection
	writing
	resume bool
	reason string
	length time.Duration
}

func (a *app) pauseCommand() *cobra.Command {
	var o pauseOptions
	cmd := a.pausing(&o, &cobra.Command{
		Use:   "pause (TYPE/NAME... | [TYPE] -l SELECTOR)",
		Short: "Stop the reconciles of objects",
		Long: `Stop the reconciles of objects, and of those that follow them. One that is under way
may finish. A paused object keeps its owner and its finalizer, so its deletion waits.`,
		Example: a.example(`# Keep the operator's hands off for an hour
envshard pause token/ci --for 1h --reason "rotating by hand"`),
	})
	cmd.Flags().StringVar(&o.reason, "reason", "", "Why, for whoever runs explain.")
	durationFlag(cmd, &o.length, "for", time.Second, "Resume after this long.")
	return cmd
}

func (a *app) resumeCommand() *cobra.Command {
	return a.pausing(&pauseOptions{resume: true}, &cobra.Command{
		Use:     "resume (TYPE/NAME... | [TYPE] -l SELECTOR)",
		Short:   "End a pause or a quarantine",
		Long:    "End a pause or a quarantine. Whatever was missed meanwhile is reconciled.",
		Example: a.example("# Let the operator go on\nenvshard resume token/ci"),
	})
}

func (a *app) pausing(o *pauseOptions, cmd *cobra.Command) *cobra.Command {
	cmd.DisableFlagsInUseLine, cmd.ValidArgsFunction = true, a.completeObjects
	cmd.RunE = func(cmd *cobra.Command, args []string) error { return a.pause(cmd.Context(), o, args) }
	o.selection.bind(cmd)
	o.writing.bind(cmd)
	return cmd
}

func (a *app) pause(ctx context.Context, o *pauseOptions, args []string) error {
	if err := o.parse(args); err != nil {
		return err
	}
	t, err := a.find(ctx, &o.selection)
	if err != nil {
		return err
	}
	if err := t.nonEmpty(); err != nil {
		return err
	}
	value, result := "", report.Resumed
	if !o.resume {
		if value, err = a.newPause(ctx, t, o); err != nil {
			return err
		}
		result = report.Paused
	}
	key, changes := t.operator.Keys.Pause(), make([]change, len(t.objects))
	err = t.connection.Each(ctx, "Writing", t.objects, func(i int, object cluster.Object) error {
		changed, err := t.connection.Edit(ctx, object, o.dryRun, func(object cluster.Object) (sharding.Patch, error) {
			if _, set := object.Annotations[key]; o.resume && !set {
				return nil, nil
			}
			return sharding.AnnotatePatch(t.operator.Subject(object), key, value), nil
		})
		if changed {
			changes[i] = change{object: object, result: result}
		} else if err == nil {
			changes[i] = change{object: object, result: report.Unchanged}
		}
		return err
	})
	return errors.Join(err, o.print(a.term, t.operator, changes))
}

// newPause returns the annotation's value, provided that the objects' owners will honour it.
func (a *app) newPause(ctx context.Context, t target, o *pauseOptions) (string, error) {
	observer, err := t.connection.Observe(ctx, t.operator)
	if err != nil {
		return "", err
	}
	// Any object can fall back to the default environment.
	environments := []string{t.operator.DefaultEnvironment}
	for _, object := range t.objects {
		if claim, ok := sharding.ParseReference(object.Annotations[t.operator.Keys.Claim]); ok {
			environments = append(environments, claim.Environment)
		}
	}
	if err := observer.Require(ctx, environments, "pause objects", func(i sharding.Instance) bool { return i.CanPause }); err != nil {
		return "", err
	}
	p := sharding.Pause{Reason: strings.TrimSpace(o.reason), Since: t.connection.ServerTime().UTC().Round(time.Second)}
	if o.length > 0 {
		p.Until = p.Since.Add(o.length)
	}
	p.By, err = t.connection.User(ctx)
	return p.String(), err
}
