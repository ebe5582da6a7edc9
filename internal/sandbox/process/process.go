// Package process runs child processes that cannot outlive their parent.
//
// Each child shares a process group with a small shell that waits on a pipe
// from the parent, and kills the group when the pipe closes. The kernel closes
// it however the parent ends, so this holds after SIGKILL too, and on macOS,
// which has no parent-death signal.
package process

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
)

// Process is a child whose output goes to a log file.
type Process struct {
	cmd  *exec.Cmd
	log  string
	done chan struct{}
	err  error // Invariant: written before done is closed, and never after.
}

// Start starts cmd. Its standard output and error, unless cmd sets them, are
// appended to the file at log. The child is outside the terminal's process
// group, so Ctrl-C reaches the parent alone, which can stop things in order.
func Start(cmd *exec.Cmd, log string) (*Process, error) {
	file, err := os.OpenFile(log, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if cmd.Stdout == nil {
		cmd.Stdout = file
	}
	if cmd.Stderr == nil {
		cmd.Stderr = file
	}

	// Process 0 is the shell's own group, so no recycled id can be hit.
	guard, err := atExit("kill -KILL 0")
	if err != nil {
		return nil, err
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: guard.shell.Process.Pid}
	if err := cmd.Start(); err != nil {
		guard.run()
		return nil, fmt.Errorf("cannot start %s: %w", cmd.Path, err)
	}

	p := &Process{cmd: cmd, log: log, done: make(chan struct{})}
	go func() {
		p.err = cmd.Wait()
		guard.run()
		close(p.done)
	}()
	return p, nil
}

// Pid returns the process id.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Signal sends a signal to the process, and not to its children.
func (p *Process) Signal(signal os.Signal) error { return p.cmd.Process.Signal(signal) }

// Done is closed once the process has ended and its children have been killed.
func (p *Process) Done() <-chan struct{} { return p.done }

// Running reports whether the process has yet to end. A paused one is running.
func (p *Process) Running() bool {
	select {
	case <-p.done:
		return false
	default:
		return true
	}
}

// Wait waits for the process to end, and returns what exec.Cmd.Wait did.
func (p *Process) Wait(ctx context.Context) error {
	select {
	case <-p.done:
		return p.err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Kill ends the process with SIGKILL, if it still runs, and waits for it.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // It fails only if the process has already ended.
	<-p.done
}

// Logs returns all that the process has written to its log so far.
func (p *Process) Logs() string {
	text, err := os.ReadFile(p.log)
	if err != nil {
		return err.Error()
	}
	return string(text)
}

// Tail returns the last lines of the log.
func (p *Process) Tail(lines int) string {
	all := strings.Split(strings.TrimSpace(p.Logs()), "\n")
	return strings.Join(all[max(0, len(all)-lines):], "\n")
}

// Died returns nil while the process runs, and afterwards an error that quotes
// the end of its log. It is for processes that are not expected to end.
func (p *Process) Died() error {
	if p.Running() {
		return nil
	}
	cause := p.err
	if cause == nil {
		cause = errors.New("exit status 0")
	}
	return fmt.Errorf("%s ended (%w). Its log ends:\n%s", filepath.Base(p.cmd.Path), cause, p.Tail(10))
}
