package command

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"envshard.dev/envshard/cmd/envshard/internal/drain"
	"envshard.dev/envshard/cmd/envshard/internal/terminal"
)

type drainOptions struct {
	undo, wait bool
	timeout    time.Duration
}

func (a *app) drainCommand() *cobra.Command {
	// By default, a move can wait five minutes for a reconcile.
	o := drainOptions{timeout: 6 * time.Minute}
	cmd := &cobra.Command{
		Use:   "drain INSTANCE",
		Short: "Move a replica's objects to its peers, and leave it running",
		Long: `Move a replica's objects to its peers, and leave it running, so that it can be
looked at in peace. Name it as status does, or by its pod. It stays empty until
--undo, until it restarts, or until no other replica is left.`,
		Example: a.example(`# Empty a replica, and give it its share again
envshard drain courier-6d5f7c9b8-x2x7k
envshard drain courier-6d5f7c9b8-x2x7k --undo`),
		ValidArgsFunction: a.completeInstances,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) != 1 {
				return fmt.Errorf("name one instance or pod. \"%s status\" lists them", a.program)
			}
			return a.drain(cmd.Context(), o, args[0])
		},
	}
	cmd.Flags().BoolVar(&o.undo, "undo", false, "Give it a share again.")
	cmd.Flags().BoolVar(&o.wait, "wait", true, "Wait until it is empty.")
	durationFlag(cmd, &o.timeout, "timeout", 0, "How long to wait for that.")
	return cmd
}

func (a *app) drain(ctx context.Context, o drainOptions, name string) error {
	f, err := a.connect(ctx)
	if err != nil {
		return err
	}
	replica, err := drain.Find(ctx, f, name)
	if err != nil {
		return err
	}
	change := replica.Drain
	if o.undo {
		change = replica.Undo
	}
	switch err = change(ctx); {
	case err != nil:
	case o.undo:
		a.term.Printf(terminal.Plain, "%s takes partitions again", replica)
	case !o.wait:
		a.term.Printf(terminal.Plain, "%s is draining", replica)
		replica.TellOfLongReconciles()
	default:
		if err = replica.AwaitEmpty(ctx, o.timeout); err == nil {
			a.term.Printf(terminal.Plain, "%s drained", replica)
		}
	}
	return err
}
