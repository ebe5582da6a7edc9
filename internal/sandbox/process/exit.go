package process

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"syscall"
)

// exitHook is a shell, in a process group of its own, that runs a script when
// this process ends or asks it to.
type exitHook struct {
	shell *exec.Cmd
	pipe  io.Closer
}

func atExit(script string, args ...string) (*exitHook, error) {
	// The kernel sends SIGHUP to an orphaned group that has a paused member.
	script = "trap '' HUP INT TERM; echo; read -r _; " + script
	shell := exec.Command("/bin/sh", append([]string{"-c", script, "sh"}, args...)...)
	shell.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	pipe, err := shell.StdinPipe()
	if err != nil {
		return nil, err
	}
	trapped, err := shell.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := shell.Start(); err != nil {
		return nil, fmt.Errorf("cannot start the shell that cleans up: %w", err)
	}
	hook := &exitHook{shell: shell, pipe: pipe}
	if _, err := trapped.Read(make([]byte, 1)); err != nil {
		hook.run()
		return nil, fmt.Errorf("the shell that cleans up has ended: %w", err)
	}
	return hook, nil
}

// run runs the script now. Its status says nothing: a script may kill its shell.
func (h *exitHook) run() {
	_ = h.pipe.Close()
	_ = h.shell.Wait()
}

// TempDir creates a private directory that goes when remove is called or this
// process ends, whichever comes first.
func TempDir(pattern string) (dir string, remove func(), err error) {
	dir, err = os.MkdirTemp("", pattern)
	if err != nil {
		return "", nil, fmt.Errorf("cannot create a temporary directory (set TMPDIR to a writable one): %w", err)
	}
	// The first attempt can race with children that are still being killed.
	hook, err := atExit(`rm -rf "$1" || { sleep 1; rm -rf "$1"; }`, dir)
	if err != nil {
		_ = os.Remove(dir)
		return "", nil, err
	}
	return dir, sync.OnceFunc(hook.run), nil
}
