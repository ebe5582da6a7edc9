package harness

import (
	"context"
	"sync"
	"testing"
)

// A Running is a manager that runs in the test's own process.
type Running struct {
	// Wait returns what Start did, once it has.
	Wait   func() error
	cancel context.CancelFunc
}

// RunManager calls a manager's Start, for a test that needs what package shardtest does not give:
// options or a network for each instance, probes, or an instance that never gets to work.
// The manager ends with the test at the latest, and its error is then logged if the test has failed.
func RunManager(t testing.TB, start func(context.Context) error) Running {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- start(ctx) }()
	r := Running{Wait: sync.OnceValue(func() error { return <-done }), cancel: cancel}
	t.Cleanup(func() {
		if err := r.Stop(); err != nil && t.Failed() {
			t.Logf("a manager ended with: %v", err)
		}
	})
	return r
}

// Stop ends the manager's context, and returns what Start did.
func (r Running) Stop() error {
	r.cancel()
	return r.Wait()
}
