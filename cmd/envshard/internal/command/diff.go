package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"envshard.dev/envshard/cmd/envshard/internal/child"
	"envshard.dev/envshard/cmd/envshard/internal/shadow"
	"envshard.dev/envshard/cmd/envshard/internal/target"
	"envshard.dev/envshard/cmd/envshard/internal/terminal"
)

// diff exits as "kubectl diff" does.
const (
	exitDiffers exitCode = 1
	exitFailed  exitCode = 2
)

type diffOptions struct {
	target.Selection
	output terminal.Format
	build  shadow.Build
}

func (a *app) diffCommand() *cobra.Command {
	o := diffOptions{Selection: target.Selection{WholeTypes: true}, build: shadow.Build{Timeout: 5 * time.Minute}}
	cmd := &cobra.Command{
		Use:   "diff (TYPE/NAME... | TYPE | [TYPE] -l SELECTOR) [-A] -- COMMAND",
		Short: "Show what another build of the operator would change",
		Long: `Run COMMAND, a build of the operator, and print what it would create, change or
delete. It reconciles each chosen object again and again, until nothing changes.
Its writes to the cluster are server-side dry runs, and production keeps the
objects. The build must have opted in, with controller.Options.AllowShadow.

It exits with 0 if nothing would change, and with 1 if something would. It exits
with 2 after an error, which a refused write and a failed reconcile are too.`,
		Example: a.example(`# What would this checkout do to every Token?
envshard diff tokens -A -- go run ./cmd/courier

# What would another flag do to one Export?
envshard diff export/db -- courier --export-kinds Service`),
		DisableFlagsInUseLine: true,
		ValidArgsFunction:     a.completeObjects,
		RunE: func(cmd *cobra.Command, args []string) error {
			if dash := cmd.ArgsLenAtDash(); dash >= 0 {
				args, o.build.Command = args[:dash], args[dash:]
			}
			err := o.check(args)
			if err == nil {
				err = a.diff(cmd.Context(), &o)
			}
			if _, reported := errors.AsType[exitCode](err); err == nil || reported || cmd.Context().Err() != nil {
				return err
			}
			a.term.Error(err)
			return exitFailed
		},
	}
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		a.term.Error(cmd.Root().FlagErrorFunc()(cmd, err))
		return exitFailed
	})
	selectionFlags(cmd, &o.Selection)
	alsoReadFlag(cmd, &o.build.AlsoRead)
	outputFlag(cmd, &o.output, terminal.JSON, terminal.YAML)
	durationFlag(cmd, &o.build.Timeout, "timeout", time.Second, "Give up when COMMAND has finished no reconcile for this long.")
	cmd.Flags().IntVar(&o.build.MaxReconciles, "max-reconciles", 20, "Stop reconciling an object that has not come to rest after this many reconciles.")
	cmd.Flags().BoolVar(&o.build.ShowLogs, "show-logs", false, "Print all of COMMAND's output when it has ended, with the values of Secrets masked.")
	return cmd
}

func (o *diffOptions) check(args []string) error {
	if len(o.build.Command) == 0 {
		return errors.New("give the build to try after --, as in: diff tokens -- go run ./cmd/courier")
	}
	if err := child.Supported(); err != nil {
		return fmt.Errorf("%w. Use the Linux build, in WSL", err)
	}
	if err := cmp.Or(o.Parse(args), cleanAlsoRead(o.build.AlsoRead)); err != nil {
		return err
	}
	if o.build.MaxReconciles < 1 {
		return errors.New("--max-reconciles must be at least 1")
	}
	return o.build.Check()
}

func (a *app) diff(ctx context.Context, o *diffOptions) error {
	f, err := a.connect(ctx)
	if err != nil {
		return err
	}
	o.build.Context = a.contextName()
	d, err := o.build.Diff(ctx, f, &o.Selection)
	if err != nil {
		return err
	}
	if o.output.Structured() {
		err = terminal.Encode(a.term, o.output, d)
	} else {
		printDiff(a.term, d, o.build.MaxReconciles)
	}
	switch s := d.Summary; {
	case err != nil || a.term.Lost() != nil:
		return errors.Join(err, a.term.Lost())
	case s.Reconciled == 0:
		return errors.New("the build reconciled none of the objects. Give it production's flags, since its cache's filters and its predicates apply")
	case s.Refused+s.Failed > 0:
		return exitFailed
	case s.Created+s.Changed+s.Deleted+s.Unsettled > 0:
		return exitDiffers
	default:
		return nil
	}
}
