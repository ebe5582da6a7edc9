package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"os/user"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"envshard.dev/envshard/cmd/envshard/internal/child"
	"envshard.dev/envshard/cmd/envshard/internal/loan"
	"envshard.dev/envshard/cmd/envshard/internal/target"
	"envshard.dev/envshard/cmd/envshard/internal/terminal"
	"envshard.dev/envshard/internal/protocol/format"
)

type borrowOptions struct {
	target.Selection
	writing
	terms loan.Terms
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
				args, o.terms.Command = args[:dash], args[dash:]
			}
			if err := o.check(args); err != nil {
				return err
			}
			return a.borrow(cmd.Context(), &o)
		},
	}
	selectionFlags(cmd, &o.Selection)
	o.bind(cmd)
	alsoReadFlag(cmd, &o.terms.AlsoRead)
	cmd.Flags().StringVarP(&o.terms.Environment, "environment", "e", "", "The environment to lend to. Defaults to $"+child.EnvironmentVariable+", else to your user name.")
	durationFlag(cmd, &o.terms.Period, "for", time.Second, "End the loan after this long, as in 2h.")
	durationFlag(cmd, &o.terms.LeaseDuration, "lease-duration", time.Second, "How long the loan outlives this process. Defaults to production's lease duration.")
	cmd.Flags().BoolVar(&o.terms.Rerun, "rerun", false, "When COMMAND ends, keep the loan and run it again on Enter.")
	completeFlag(cmd, "environment", a.completeEnvironments)
	return cmd
}

// check finds what it can find wrong before anything is lent.
func (o *borrowOptions) check(args []string) (err error) {
	if err := o.Parse(args); err != nil && len(args) > 1 && len(o.terms.Command) == 0 {
		return fmt.Errorf("%w. A command goes after --", err)
	} else if err != nil {
		return err
	}
	if o.terms.Environment, err = borrower(o.terms.Environment); err != nil {
		return err
	}
	if err := cleanAlsoRead(o.terms.AlsoRead); err != nil {
		return err
	}
	if o.terms.LeaseDuration > format.MaxLeaseDuration {
		return fmt.Errorf("--lease-duration must be at most %s", terminal.Duration(format.MaxLeaseDuration))
	}
	if len(o.terms.Command) == 0 {
		if o.terms.Rerun {
			return errors.New("--rerun needs a command, after --")
		}
		return nil
	}
	return loan.CheckCommand(o.terms.Command)
}

func (a *app) borrow(ctx context.Context, o *borrowOptions) error {
	f, err := a.connect(ctx)
	if err != nil {
		return err
	}
	k := a.kube
	o.terms.Version, o.terms.Context = a.version, a.contextName()
	if o.terms.Context != "" {
		a.term.Notef("Borrowing in the context %q, at %s.", o.terms.Context, f.Connection.Server())
	} else {
		a.term.Notef("Borrowing at %s.", f.Connection.Server())
	}
	if *k.KubeConfig != "" || o.terms.Context != "" {
		o.terms.Kubeconfigs = f.Kubeconfig.ConfigAccess().GetLoadingPrecedence()
	}
	if len(o.terms.Command) > 0 && cmp.Or(*k.APIServer, *k.ClusterName, *k.AuthInfoName, *k.BearerToken, *k.CertFile, *k.Impersonate) != "" {
		a.term.Warnf("of the connection flags, only --kubeconfig and --context reach the command.")
	}
	l, err := loan.New(ctx, f, &o.Selection, o.terms, a.term)
	if err != nil {
		return err
	}
	defer l.Close()
	// A Ctrl-C also ends a "| tee", and our next line would be our last.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	changes, err := l.Begin(ctx, o.dryRun)
	if err == nil {
		err = o.print(a.term, l.Operator, changes)
	}
	if err != nil || o.dry() {
		l.End(context.WithoutCancel(ctx))
		return err
	}
	code, err := l.Run(ctx, a.streams)
	if code != 0 {
		return exitCode(code)
	}
	return err
}

// borrower returns the environment to lend to, given the value of --environment.
func borrower(flag string) (string, error) {
	source, given := "--environment", flag
	if flag == "" {
		source, given = "$"+child.EnvironmentVariable, strings.TrimSpace(os.Getenv(child.EnvironmentVariable))
	}
	// What was typed is not rewritten: an operator given the same text would refuse it.
	if given != "" {
		err := cleanName(source, &given, given)
		return given, err
	}
	login := os.Getenv("USER")
	if current, err := user.Current(); login == "" && err == nil {
		login = current.Username
	}
	if name := environmentOf(login); name != "" {
		return name, nil
	}
	return "", fmt.Errorf("cannot make an environment's name of the user name %q. Give one with --environment", login)
}

// environmentOf makes "jane-doe" of "Jane.Doe" and of "CORP\jane_doe".
func environmentOf(login string) string {
	login = strings.ToLower(login[strings.LastIndexByte(login, '\\')+1:])
	name := strings.Join(strings.FieldsFunc(login, func(r rune) bool { return (r < 'a' || r > 'z') && (r < '0' || r > '9') }), "-")
	return strings.TrimRight(name[:min(len(name), 63)], "-")
}
