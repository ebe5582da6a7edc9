package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"

	"envshard.dev/envshard/cmd/envshard/internal/child"
	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/loan"
	"envshard.dev/envshard/sharding"
)

const (
	// returnTimeout bounds the wait for lent objects to get home.
	returnTimeout = time.Minute
	// interruptGrace is for a command that got the same Ctrl-C as we did. A
	// second signal would make a controller-runtime program exit uncleanly.
	interruptGrace = 3 * time.Second
)

var (
	errTimeUp       = errors.New("the time is up")
	errCommandEnded = errors.New("the command has ended")
)

type borrowOptions struct {
	selection
	writing
	environment           string
	period, leaseDuration time.Duration
	command               []string
}

func (a *app) borrowCommand() *cobra.Command {
	var o borrowOptions
	cmd := &cobra.Command{
		Use:   "borrow (TYPE/NAME... | [TYPE] -l SELECTOR | namespace/NAME) [--environment ENV] [--for DURATION] [-- COMMAND]",
		Short: "Lend objects to your own copy of the operator, for as long as this runs",
		Long: `Lend objects to an environment, and stay in the foreground to keep the loan.
COMMAND, if given, runs with ENVSHARD_ENVIRONMENT set to that environment.

Ctrl-C, SIGTERM, the end of COMMAND or --for ends the loan, and the objects go
back. If this process dies or the machine sleeps, they go back after one lease
duration. A breakpoint or a rebuild of the operator keeps the loan.`,
		Example: a.example(`# Run the operator here, on one production object
envshard borrow token/ci -- go run ./cmd/courier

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
	cmd.Flags().StringVarP(&o.environment, "environment", "e", "", "The environment to lend to. Defaults to $"+environmentVariable+", else to your user name.")
	cmd.Flags().DurationVar(&o.period, "for", 0, "End the loan after this long, as in 2h.")
	cmd.Flags().DurationVar(&o.leaseDuration, "lease-duration", 0, "How long the loan outlives this process. Defaults to production's lease duration.")
	completeFlag(cmd, "environment", a.completeEnvironments)
	return cmd
}

// check finds what it can find wrong before anything is lent.
func (o *borrowOptions) check(args []string) (err error) {
	if err := o.parse(args); err != nil {
		return err
	}
	if o.environment, err = borrower(o.environment); err != nil {
		return err
	}
	if o.period < 0 {
		return errors.New("--for must be positive, as in 2h")
	}
	if d := o.leaseDuration; d != 0 && (d < time.Second || d > sharding.MaxLeaseDuration) {
		return fmt.Errorf("--lease-duration must be from 1s to %s", sharding.MaxLeaseDuration)
	}
	if len(o.command) > 0 {
		if _, err := exec.LookPath(o.command[0]); err != nil {
			return fmt.Errorf("cannot run the command: %w", err)
		}
	}
	return nil
}

func (a *app) borrow(ctx context.Context, o *borrowOptions) error {
	t, err := a.find(ctx, &o.selection)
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
	terms, err := a.terms(o, t, observer)
	if err != nil {
		return err
	}
	mirror, err := t.follow(watching)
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
			changes = append(changes, change{object, "lent", " to " + o.environment})
		}
		err = o.print(a.term, changes)
	}
	if err != nil || o.dry() {
		l.End(watching)
		return err
	}
	return a.keep(ctx, o, l, t, observer)
}

func (a *app) terms(o *borrowOptions, t target, observer *cluster.Observer) (loan.Terms, error) {
	terms := loan.Terms{Operator: t.operator, Environment: o.environment, LeaseDuration: o.leaseDuration, Version: a.version}
	witnesses := t.objects
	if len(witnesses) == 0 {
		witnesses = t.namespaces
	}
	snapshot, err := observer.Snapshot()
	if err := cmp.Or(err, t.nonEmpty(), t.operator.Trust(witnesses...)); err != nil {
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
	} else if o.selector != "" {
		terms.Newcomers, err = labels.Parse(o.selector)
	}
	return terms, err
}

// keep runs the command, keeps the loan until something ends it, and sees the
// objects home.
func (a *app) keep(ctx context.Context, o *borrowOptions, l *loan.Loan, t target, observer *cluster.Observer) error {
	keeping, end := context.WithCancelCause(ctx)
	defer end(nil)
	until := "Ctrl-C"
	if o.period > 0 {
		defer time.AfterFunc(o.period, func() { end(errTimeUp) }).Stop()
		until += ", or " + o.period.String() + " from now,"
	}
	variables := operatorVariables(l.Terms)
	var command *child.Child
	if len(o.command) == 0 {
		a.term.Notef("%s ends the loan. Run the operator with:", until)
		a.term.Notef("  %s", variables)
	} else {
		a.term.Notef("%s ends the loan, and so does the end of the command. It runs with %s", until, variables)
		var cleanUp func()
		var err error
		if command, cleanUp, err = a.startCommand(o.command, variables); err != nil {
			end(err)
		} else {
			defer cleanUp()
			go func() { <-command.Done(); end(errCommandEnded) }()
		}
	}
	cause := l.Keep(keeping, command != nil)

	// From here on, another interrupt skips whatever can be skipped.
	ending, stop := interruptible(context.WithoutCancel(ctx))
	defer stop()
	interrupted := ctx.Err() != nil
	orderly := interrupted || errors.Is(cause, errTimeUp) || errors.Is(cause, errCommandEnded) || errors.Is(cause, loan.ErrDeleted)
	if orderly {
		a.term.Notef("Ending the loan: %v.", cause)
	}
	t.objects = l.End(ending)
	// The command is stopped last, so that it hands over what it has.
	if len(t.objects) > 0 {
		if err := a.awaitHandover(ending, t, observer, returnTimeout); err != nil && ending.Err() == nil {
			a.term.Warnf("the loan has ended, but the return was not seen: %v", err)
		}
	}
	if command != nil && interrupted {
		command.Stop(ending, interruptGrace)
	} else if command != nil {
		command.Stop(ending, 0)
	}
	switch {
	case !orderly:
		return cause
	case errors.Is(cause, errCommandEnded) && !interrupted && command.ExitCode() != 0:
		return exitCode(command.ExitCode())
	default:
		return nil
	}
}
