// Package child runs the COMMAND of "envshard borrow" and "envshard diff".
//
// The command shares our process group, so that it can read the terminal and
// gets Ctrl-C and Ctrl-Z as it would on its own. The price is that no one
// signal reaches all of it, and "go run" passes none on: so [Child.Stop] finds
// its descendants.
package child

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"
)

// stopTimeout is how long a command gets between SIGTERM and SIGKILL.
const stopTimeout = 15 * time.Second

// A Child is a running command.
type Child struct {
	cmd  *exec.Cmd
	done chan struct{}
}

// Start starts a command. Check [Supported] first.
func Start(cmd *exec.Cmd) (*Child, error) {
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("cannot run %s: %w", cmd.Args[0], err)
	}
	c := &Child{cmd: cmd, done: make(chan struct{})}
	go func() {
		defer close(c.done)
		_ = cmd.Wait() // ExitCode tells.
	}()
	return c, nil
}

// Supervise waits for the end of the command or of ctx. If something that must
// not run starts below the command, as it can under "go run", it kills them all
// at once: that one has nothing to hand over.
func (c *Child) Supervise(ctx context.Context, guard *Guard) error {
	for {
		parents := processes()
		family := descendants(parents, c.cmd.Process.Pid)
		hasBuild, err := guard.check(family, parents)
		if err != nil {
			kill(family)
			return err
		}
		// An operator takes a few tenths of a second to fill its caches. While
		// the right one runs, no other is about to start.
		pause := 50 * time.Millisecond
		if hasBuild {
			pause = 500 * time.Millisecond
		}
		select {
		case <-c.done:
			_, err := guard.check(nil, nil) // A stand-in may have been its last step.
			return err
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(pause):
		}
	}
}

// ExitCode waits for the command, and returns its status as a shell would.
func (c *Child) ExitCode() int {
	<-c.done
	if status, ok := c.cmd.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return 128 + int(status.Signal())
	}
	return c.cmd.ProcessState.ExitCode()
}

// Stop gives the command some time to end by itself, and then ends it and its
// descendants: politely, unless that takes too long or ctx ends.
func (c *Child) Stop(ctx context.Context, after time.Duration) {
	select {
	case <-c.done:
	case <-ctx.Done():
	case <-time.After(after):
	}
	if errors.Is(c.cmd.Process.Signal(syscall.Signal(0)), os.ErrProcessDone) {
		return // Its pid may be somebody else's by now.
	}
	family := descendants(processes(), c.cmd.Process.Pid)
	terminate(family)

	ctx, cancel := context.WithTimeout(ctx, stopTimeout)
	defer cancel()
	for len(family) > 0 && ctx.Err() == nil {
		time.Sleep(50 * time.Millisecond)
		family = descendants(processes(), family...)
	}
	kill(family)
	_ = c.cmd.Process.Kill() // In case the processes could not be listed.
	<-c.done
}
