package command

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"envshard.dev/envshard/cmd/envshard/internal/child"
	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/loan"
	"envshard.dev/envshard/cmd/envshard/internal/terminal"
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

// keep runs the command, keeps the loan until something ends it, and sees the
// objects home.
func (a *app) keep(ctx context.Context, o *borrowOptions, l *loan.Loan, t target, observer *cluster.Observer) error {
	keeping, end := context.WithCancelCause(ctx)
	defer end(nil)
	until := "Ctrl-C"
	if o.period > 0 {
		defer time.AfterFunc(o.period, func() { end(errTimeUp) }).Stop()
		until += ", or " + terminal.Duration(o.period) + " from now,"
	}
	namespaces := o.alsoRead.variable(t)
	variables := append(operatorVariables(l.Terms), namespaces)
	var command *child.Child
	var running sync.WaitGroup
	if len(o.command) == 0 {
		a.term.Notef("%s ends the loan. Run the operator with:", until)
		a.term.Notef("  %s", variables)
	} else {
		if o.rerun {
			a.term.Notef("%s ends the loan. The command runs with %s", until, variables)
		} else {
			a.term.Notef("%s ends the loan, and so does the end of the command. It runs with %s", until, variables)
		}
		kubeconfig, cleanUp, err := a.pinKubeconfig()
		defer cleanUp()
		if err != nil {
			end(fmt.Errorf("cannot write a kubeconfig for the command: %w", err))
		} else {
			running.Go(func() {
				command, err = a.runCommand(keeping, o, append(variables, kubeconfig...), namespaces)
				end(err)
			})
		}
	}
	cause := l.Keep(keeping, len(o.command) > 0)
	end(cause)
	running.Wait()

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
