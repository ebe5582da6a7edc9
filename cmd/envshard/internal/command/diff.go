package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"envshard.dev/envshard/cmd/envshard/internal/child"
	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/cmd/envshard/internal/terminal"
	"envshard.dev/envshard/sharding"
)

// diff exits as "kubectl diff" does.
const (
	exitDiffers exitCode = 1
	exitFailed  exitCode = 2
)

type diffOptions struct {
	selection
	output        terminal.Format
	timeout       time.Duration
	showLogs      bool
	alsoRead      alsoRead
	maxReconciles int
	command       []string
	// programs remembers what the command's executables are.
	programs child.Programs
}

func (a *app) diffCommand() *cobra.Command {
	o := diffOptions{selection: selection{wholeTypes: true}, timeout: 5 * time.Minute, programs: child.Programs{Shadow: true}}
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
				args, o.command = args[:dash], args[dash:]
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
	o.bind(cmd)
	o.alsoRead.bind(cmd)
	outputFlag(cmd, &o.output, terminal.JSON, terminal.YAML)
	durationFlag(cmd, &o.timeout, "timeout", time.Second, "Give up when COMMAND has finished no reconcile for this long.")
	cmd.Flags().IntVar(&o.maxReconciles, "max-reconciles", 20, "Stop reconciling an object that has not come to rest after this many reconciles.")
	cmd.Flags().BoolVar(&o.showLogs, "show-logs", false, "Print all of COMMAND's output when it has ended, with the values of Secrets masked.")
	return cmd
}

func (o *diffOptions) check(args []string) error {
	if len(o.command) == 0 {
		return errors.New("give the build to try after --, as in: diff tokens -- go run ./cmd/courier")
	}
	if err := child.Supported(); err != nil {
		return fmt.Errorf("%w. Use the Linux build, in WSL", err)
	}
	if err := cmp.Or(o.parse(args), o.alsoRead.check()); err != nil {
		return err
	}
	if o.maxReconciles < 1 {
		return errors.New("--max-reconciles must be at least 1")
	}
	// A build on an older library has no defence against these, and they are a mistake with any.
	for _, word := range o.command {
		if name, _, _ := strings.Cut(word, "="); slices.Contains([]string{"--kubeconfig", "-kubeconfig", "KUBECONFIG"}, name) {
			return fmt.Errorf("with %q the command would reach the cluster past the proxy, and its writes would be real. Give --kubeconfig to diff, before --", word)
		}
	}
	if name := child.Isolator(o.command); name != "" {
		return fmt.Errorf("%s does not pass on the variables that make a build a shadow, so it would join production and its writes would be real. Run the build's executable itself", name)
	}
	program, err := exec.LookPath(o.command[0])
	if err != nil {
		return fmt.Errorf("cannot run the command: %w", err)
	}
	return o.programs.Check(program)
}

func (a *app) diff(ctx context.Context, o *diffOptions) error {
	t, err := a.findForDiff(ctx, &o.selection)
	if err != nil {
		return err
	}
	record, secrets, err := a.runShadow(ctx, o, t)
	if err != nil {
		return err
	}
	d := report.NewDiff(t.operator, t.objects, record, secrets)
	if o.output.Structured() {
		err = terminal.Encode(a.term, o.output, d)
	} else {
		printDiff(a.term, d, o.maxReconciles)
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

// findForDiff is find, but also takes the kinds that are reconciled without a claim, if they are named.
func (a *app) findForDiff(ctx context.Context, s *selection) (target, error) {
	connection, err := a.connect(ctx)
	if err != nil {
		return target{}, err
	}
	t, err := a.findIn(ctx, connection, s)
	if unclaimed, ok := errors.AsType[unclaimedKind](err); ok {
		operator := unclaimed.operator
		for _, c := range operator.Controllers {
			if _, known := cluster.FindKind(operator.Kinds, c.Kind); !known && c.Kind != (sharding.Kind{}) {
				operator.Kinds = append(slices.Clip(operator.Kinds), c.Kind)
			}
		}
		t, err = a.choose(ctx, connection, []cluster.Operator{operator}, s)
	}
	if err == nil && len(t.objects) == 0 {
		err = errors.New("no object matches. Check the selector and --namespace, or add --all-namespaces")
	}
	return t, err
}
