package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"

	"envshard.dev/envshard/cmd/envshard/internal/child"
	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/loan"
	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/cmd/envshard/internal/terminal"
	"envshard.dev/envshard/sharding"
)

type borrowOptions struct {
	selection
	writing
	environment           string
	period, leaseDuration time.Duration
	command               []string
	rerun                 bool
	alsoRead              alsoRead
}

func (a *app) borrowCommand() *cobra.Command {
	var o borrowOptions
	cmd := &cobra.Command{
		Use:   "borrow (TYPE/NAME... | [TYPE] -l SELECTOR | namespace/NAME) [--environment ENV] [--for DURATION] [[--rerun] -- COMMAND]",
		Short: "Lend objects to your own copy of the operator, for as long as this runs",
		Long: `Lend objects to an environment, and stay in the foreground to keep the loan.
COMMAND, if given, runs with ENVSHARD_ENVIRONMENT set to that environment. It is
refused or stopped if it would join another, or is not built on envshard.
Its cache has only the objects' namespaces, and those of --also-read.

Ctrl-C, SIGTERM, the end of COMMAND or --for ends the loan, and the objects go
back. If this process dies or the machine sleeps, they go back after one lease
duration. A breakpoint or a rebuild of the operator keeps the loan.`,
		Example: a.example(`# Run the operator here, on one production object
envshard borrow token/ci -- go run ./cmd/courier

# Keep the object through compile errors, and run again on Enter
envshard borrow token/ci --rerun -- go run ./cmd/courier

# Keep a namespace's objects for two hours, and start the operator from an IDE
envshard borrow namespace/team-a --environment jane --for 2h`),
		DisableFlagsInUseLine: true,
		ValidArgsFunction:     a.completeObjects,
		RunE: func(cmd *cobra.Command, args []string) error {
			if dash := cmd.ArgsLenAtDash(); dash >= 0 {
				args, o.command = args[:dash], args[dash:]
			}
			if err := o.check(args); err != nil {
				return err
			}
			return a.borrow(cmd.Context(), &o)
		},
	}
	o.selection.bind(cmd)
	o.writing.bind(cmd)
	o.alsoRead.bind(cmd)
	cmd.Flags().StringVarP(&o.environment, "environment", "e", "", "The environment to lend to. Defaults to $"+environmentVariable+", else to your user name.")
	durationFlag(cmd, &o.period, "for", time.Second, "End the loan after this long, as in 2h.")
	durationFlag(cmd, &o.leaseDuration, "lease-duration", time.Second, "How long the loan outlives this process. Defaults to production's lease duration.")
	cmd.Flags().BoolVar(&o.rerun, "rerun", false, "When COMMAND ends, keep the loan and run it again on Enter.")
	completeFlag(cmd, "environment", a.completeEnvironments)
	return cmd
}

// check finds what it can find wrong before anything is lent.
func (o *borrowOptions) check(args []string) (err error) {
	if err := o.parse(args); err != nil && len(args) > 1 && len(o.command) == 0 {
		return fmt.Errorf("%w. A command goes after --", err)
	} else if err != nil {
		return err
	}
	if o.environment, err = borrower(o.environment); err != nil {
		return err
	}
	if err := o.alsoRead.check(); err != nil {
		return err
	}
	if o.leaseDuration > sharding.MaxLeaseDuration {
		return fmt.Errorf("--lease-duration must be at most %s", terminal.Duration(sharding.MaxLeaseDuration))
	}
	if len(o.command) == 0 {
		if o.rerun {
			return errors.New("--rerun needs a command, after --")
		}
		return nil
	}
	if err := child.Supported(); err != nil {
		return fmt.Errorf("%w. Leave the command out, and start the operator in another terminal with the variables that borrow prints", err)
	}
	if err := child.CheckLauncher(o.command[0], o.command[1:]); err != nil {
		return fmt.Errorf("%w. Or leave the command out, and give the build the variables that borrow prints", err)
	}
	program, err := exec.LookPath(o.command[0])
	if err != nil {
		return fmt.Errorf("cannot run the command: %w", err)
	}
	return new(child.Programs).Check(program)
}

func (a *app) borrow(ctx context.Context, o *borrowOptions) error {
	connection, err := a.connect(ctx)
	if err != nil {
		return err
	}
	if name := a.contextName(); name != "" {
		a.term.Notef("Borrowing in the context %q, at %s.", name, connection.Server())
	} else {
		a.term.Notef("Borrowing at %s.", connection.Server())
	}
	t, err := a.findIn(ctx, connection, &o.selection)
	if err != nil {
		return err
	}
	// The watches serve the return too, which begins when ctx has ended.
	watching, stopWatching := context.WithCancel(context.WithoutCancel(ctx))
	defer stopWatching()
	detach := context.AfterFunc(ctx, stopWatching)
	observer, err := t.connection.Observe(watching, t.operator)
	if err != nil {
		return err
	}
	mirror, err := t.follow(watching)
	if err != nil {
		return err
	}
	if err := t.trustForLoan(mirror); err != nil {
		return err
	}
	terms, err := a.terms(o, t, observer)
	if err != nil {
		return err
	}
	detach()
	// A Ctrl-C also ends a "| tee", and our next line would be our last.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	l := loan.New(terms, t.connection, observer, mirror, a.term)
	if err = l.Begin(ctx, t.objects, o.dryRun); err == nil {
		var changes []change
		for _, object := range t.objects {
			changes = append(changes, change{object, report.Lent, o.environment})
		}
		err = o.print(a.term, t.operator, changes)
	}
	if err != nil || o.dry() {
		l.End(watching)
		return err
	}
	return a.keep(ctx, o, l, t, observer)
}

// trustForLoan says why no loan may be made on the word of the operator's
// Leases, or returns nil. An empty loan needs trust too: its command is told to
// join those Leases.
func (t target) trustForLoan(mirror *cluster.Mirror) error {
	switch {
	case len(t.objects) > 0:
		return t.operator.Trust(t.objects...)
	case len(t.namespaces) > 0:
		return t.operator.Trust(t.namespaces...)
	case t.operator.Named, slices.ContainsFunc(mirror.Objects(t.operator.Kinds...), t.operator.Claimed):
		return nil
	default:
		return t.operator.Distrust("no object here has a claim")
	}
}

func (a *app) terms(o *borrowOptions, t target, observer *cluster.Observer) (loan.Terms, error) {
	terms := loan.Terms{Operator: t.operator, Environment: o.environment, LeaseDuration: o.leaseDuration, Version: a.version}
	terms.RunsHere = len(o.command) > 0
	snapshot, err := observer.Snapshot()
	if err := cmp.Or(err, checkCommandLine(o.command, terms)); err != nil {
		return terms, err
	}
	if o.environment == t.operator.DefaultEnvironment {
		return terms, fmt.Errorf("%q is the default environment, and an operator started in it would join production. Choose another with --environment", o.environment)
	}
	if production, _ := snapshot.Environment(t.operator.DefaultEnvironment); len(production.Instances) > 0 {
		terms.LeaseDuration = cmp.Or(terms.LeaseDuration, production.Instances[0].Duration)
	}
	terms.LeaseDuration = cmp.Or(terms.LeaseDuration, cluster.DefaultLeaseDuration)
	if o.ofNamespaces() && o.selector != "" && len(t.scopes) > len(contents(t.namespaces, t.operator.Kinds)) {
		return terms, fmt.Errorf("%s reconciles namespaces, so name those to borrow instead of selecting them", t.operator.Name)
	}
	if o.ofNamespaces() {
		terms.Newcomers = labels.Everything()
	} else if o.selector != "" || o.all {
		terms.Newcomers, err = labels.Parse(o.selector)
	}
	terms.Scopes = slices.DeleteFunc(slices.Clone(t.scopes), func(s cluster.Scope) bool { return s.Name != "" })
	return terms, err
}
