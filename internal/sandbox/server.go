package sandbox

import (
	"context"
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"envshard.dev/envshard/internal/sandbox/process"
)

const (
	// startTimeout is generous, for machines that compile while they test.
	startTimeout = 4 * time.Minute
	pollInterval = 100 * time.Millisecond
)

// Server is one program of the control plane. It keeps its port and its data
// from one start to the next.
type Server struct {
	binary string
	args   []string
	log    string
	ready  func(context.Context) error

	mu      sync.Mutex
	process *process.Process // nil while stopped
}

// Start starts a stopped server, and waits until it is ready.
func (s *Server) Start(ctx context.Context) error {
	running, err := s.launch()
	if err != nil {
		return err
	}
	var notReady error
	err = wait.PollUntilContextTimeout(ctx, pollInterval, startTimeout, true, func(ctx context.Context) (bool, error) {
		notReady = s.ready(ctx)
		return notReady == nil, running.Died()
	})
	if wait.Interrupted(err) && ctx.Err() == nil {
		return fmt.Errorf("%s is not ready after %s: %w. Its log ends:\n%s",
			filepath.Base(s.binary), startTimeout, notReady, running.Tail(10))
	}
	return err
}

func (s *Server) launch() (*process.Process, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.process != nil && s.process.Running() {
		return s.process, nil
	}
	cmd := exec.Command(s.binary, s.args...)
	// Nothing is inherited: ETCD_*, KUBECONFIG and proxies are meant for the
	// user's own servers. etcd 3.4 wants to be told that arm64 is intended.
	cmd.Env = []string{"ETCD_UNSUPPORTED_ARCH=arm64"}
	var err error
	s.process, err = process.Start(cmd, s.log)
	return s.process, err
}

// Stop kills the server, as a crash would.
func (s *Server) Stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.process != nil {
		s.process.Kill()
		s.process = nil
	}
}

// Restart is Stop and then Start.
func (s *Server) Restart(ctx context.Context) error {
	s.Stop()
	return s.Start(ctx)
}

// Pause freezes the server: its connections stay open, and nothing answers.
func (s *Server) Pause() error { return s.signal(syscall.SIGSTOP) }

// Resume undoes Pause.
func (s *Server) Resume() error { return s.signal(syscall.SIGCONT) }

func (s *Server) signal(signal syscall.Signal) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.process == nil {
		return fmt.Errorf("%s is stopped", filepath.Base(s.binary))
	}
	return s.process.Signal(signal)
}

// Pid returns the server's process id, or zero while it is stopped.
func (s *Server) Pid() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.process == nil {
		return 0
	}
	return s.process.Pid()
}

// Wait blocks until the server ends or ctx is done, and says which.
func (s *Server) Wait(ctx context.Context) error {
	s.mu.Lock()
	running := s.process
	s.mu.Unlock()
	if running == nil {
		return fmt.Errorf("%s is stopped", filepath.Base(s.binary))
	}
	select {
	case <-running.Done():
		return running.Died()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// answers returns a check that each URL answers a GET with 200.
func answers(client *http.Client, urls ...string) func(context.Context) error {
	return func(ctx context.Context) error {
		for _, url := range urls {
			if _, err := call(ctx, client, http.MethodGet, url, ""); err != nil {
				return err
			}
		}
		return nil
	}
}
