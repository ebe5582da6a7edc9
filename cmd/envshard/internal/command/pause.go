package command

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"envshard.dev/envshard/cmd/envshard/internal/pause"
	"envshard.dev/envshard/cmd/envshard/internal/target"
)

const (
	pauseUsage = " (TYPE/NAME... | [TYPE] -l SELECTOR | [TYPE] --all | namespace/NAME | --all -A)"
	// maxReason is in bytes. Every instance hears the reason of a namespace's pause.
	maxReason = 1000
)

type pauseOptions struct {
	target.Selection
	writing
	pause.Request
	length time.Duration
}

func (a *app) pauseCommand() *cobra.Command {
	var o pauseOptions
	cmd := a.pausing(&o, &cobra.Command{
		Use:   "pause" + pauseUsage,
		Short: "Stop the reconciles of objects, of a namespace or of the whole operator",
		Long: `Stop the reconciles of objects, and of those that follow them. One that is under way
may finish. A paused object keeps its owner and its finalizer, so its deletion waits.

The pause of a namespace, or with --all -A of the whole operator, is one write to a
Lease, and covers objects that come later. Your pause never ends or shortens another.`,
		Example: a.example(`# Keep the operator's hands off for an hour
envshard pause token/ci --for 1h --reason "rotating by hand"

# Off a whole namespace
envshard pause namespace/team-a --for 1d

# Off everything
envshard pause --all -A --operator courier --reason "incident 42"`),
	})
	cmd.Flags().StringVar(&o.Reason, "reason", "", "Why, for whoever runs explain.")
	durationFlag(cmd, &o.length, "for", time.Second, "Resume after this long.")
	return cmd
}

func (a *app) resumeCommand() *cobra.Command {
	o := pauseOptions{Request: pause.Request{Resume: true}}
	cmd := a.pausing(&o, &cobra.Command{
		Use:   "resume" + pauseUsage,
		Short: "End your pause, or a quarantine",
		Long: `End your pause of objects, of a namespace or of the whole operator. Where you have
none, end a quarantine or a pause that names no user. Other people's pauses stay,
unless --force. Whatever was missed meanwhile is reconciled.`,
		Example: a.example("# Let the operator go on\nenvshard resume token/ci\n\n# After pausing all of it\nenvshard resume --all -A --operator courier"),
	})
	cmd.Flags().BoolVar(&o.Force, "force", false, "End other people's pauses too.")
	return cmd
}

func (a *app) pausing(o *pauseOptions, cmd *cobra.Command) *cobra.Command {
	cmd.DisableFlagsInUseLine, cmd.ValidArgsFunction = true, a.completeObjects
	cmd.RunE = func(cmd *cobra.Command, args []string) error { return a.pause(cmd.Context(), o, args) }
	selectionFlags(cmd, &o.Selection)
	o.bind(cmd)
	return cmd
}

func (a *app) pause(ctx context.Context, o *pauseOptions, args []string) error {
	if o.Reason = strings.TrimSpace(o.Reason); len(o.Reason) > maxReason {
		return fmt.Errorf("--reason has %d bytes: give at most %d", len(o.Reason), maxReason)
	}
	if err := o.Parse(args); err != nil {
		return err
	}
	f, err := a.connect(ctx)
	if err != nil {
		return err
	}
	session, err := pause.Prepare(ctx, f, &o.Selection, o.Request, o.length)
	if err != nil {
		return err
	}
	changes, err := session.Write(ctx, o.dryRun)
	if err := errors.Join(err, o.print(a.term, session.Operator, changes)); err != nil || o.dry() {
		return err
	}
	return session.Confirm(ctx, changes)
}
