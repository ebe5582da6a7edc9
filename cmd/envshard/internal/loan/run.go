package loan

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"k8s.io/cli-runtime/pkg/genericiooptions"

	"envshard.dev/envshard/cmd/envshard/internal/child"
	"envshard.dev/envshard/cmd/envshard/internal/handover"
	"envshard.dev/envshard/cmd/envshard/internal/terminal"
)

const (
	// returnTimeout bounds the wait for lent objects to get home.
	returnTimeout = time.Minute
	// interruptGrace is for a command that got the same Ctrl-C as we did. A
	// second signal would make a controller-runtime program exit uncleanly. It runs from the end of
	// the handover, so the command has drained by then. It is short since a SIGTERM may have reached only us.
	interruptGrace = 3 * time.Second
)

var (
	errTimeUp       = errors.New("the time is up")
	errCommandEnded = errors.New("the command has ended")
)

// Run runs the command, keeps the loan until something ends it, and sees the
// objects home. code is that of a command whose end has ended the loan.
func (l *Loan) Run(ctx context.Context, streams genericiooptions.IOStreams) (code int, _ error) {
	keeping, end := context.WithCancelCause(ctx)
	defer end(nil)
	until := "Ctrl-C"
	if l.Period > 0 {
		defer time.AfterFunc(l.Period, func() { end(errTimeUp) }).Stop()
		until += ", or " + terminal.Duration(l.Period) + " from now,"
	}
	variables := append(l.operatorVariables(), l.CacheVariable(l.AlsoRead))
	shown := strings.Join(variables, " ")
	var command *child.Child
	var running sync.WaitGroup
	if !l.runsHere() {
		l.term.Notef("%s ends the loan. Run the operator with:", until)
		l.term.Notef("  %s", shown)
	} else {
		if l.Rerun {
			l.term.Notef("%s ends the loan. The command runs with %s", until, shown)
		} else {
			l.term.Notef("%s ends the loan, and so does the end of the command. It runs with %s", until, shown)
		}
		kubeconfig, cleanUp, err := l.pinKubeconfig()
		defer cleanUp()
		if err != nil {
			end(fmt.Errorf("cannot write a kubeconfig for the command: %w", err))
		} else {
			running.Go(func() {
				command, err = l.runCommand(keeping, streams, append(variables, kubeconfig...))
				end(err)
			})
		}
	}
	cause := l.keep(keeping, l.runsHere())
	end(cause)
	running.Wait()

	// From here on, another interrupt skips whatever can be skipped.
	ending, stop := terminal.Interruptible(context.WithoutCancel(ctx))
	defer stop()
	interrupted := ctx.Err() != nil
	orderly := interrupted || errors.Is(cause, errTimeUp) || errors.Is(cause, errCommandEnded) || errors.Is(cause, errDeleted)
	if orderly {
		l.term.Notef("Ending the loan: %v.", cause)
	}
	t := l.Target
	t.Objects = append(l.End(ending), l.lentByScope(ending)...)
	// The command is stopped last, so that it hands over what it has.
	if len(t.Objects) > 0 {
		if err := handover.Await(ending, t, l.observer, returnTimeout); err != nil && ending.Err() == nil {
			l.term.Warnf("the loan has ended, but the return was not seen: %v", err)
		}
	}
	if command != nil && interrupted {
		command.Stop(ending, interruptGrace)
	} else if command != nil {
		command.Stop(ending, 0)
	}
	switch {
	case !orderly:
		return 0, cause
	case errors.Is(cause, errCommandEnded) && !interrupted:
		return command.ExitCode(), nil
	default:
		return 0, nil
	}
}
