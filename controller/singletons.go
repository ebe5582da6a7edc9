package controller

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"envshard.dev/envshard/sharding"
)

var errDeposed = errors.New("another process leads now, and Runnables that need leader election cannot be started twice: restart the process")

// singletons are the Runnables that only one process may run.
type singletons struct {
	// elected is closed when they start.
	elected chan struct{}
	news    chan struct{}

	mu             sync.Mutex
	waiting        []manager.Runnable
	leads, follows bool
	// usurped says that a process without envshard leads.
	usurped bool
}

func newSingletons() *singletons {
	return &singletons{elected: make(chan struct{}), news: make(chan struct{}, 1)}
}

// isSingleton sorts Runnables as controller-runtime's manager does.
func isSingleton(runnable manager.Runnable) bool {
	switch r := runnable.(type) {
	case interface{ GetCache() cache.Cache }:
		return false
	case manager.LeaderElectionRunnable:
		return r.NeedLeaderElection()
	default:
		return true
	}
}

func (s *singletons) change(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	select {
	case s.news <- struct{}{}:
	default:
	}
}

func (s *singletons) add(runnable manager.Runnable) {
	s.change(func() { s.waiting = append(s.waiting, runnable) })
}

// withdraw takes back a controller, and reports whether it was there.
func (s *singletons) withdraw(controller manager.Runnable) (found bool) {
	s.change(func() {
		// A controller is a pointer, so comparing it with a func cannot panic.
		if i := slices.Index(s.waiting, controller); i >= 0 {
			s.waiting, found = slices.Delete(s.waiting, i, i+1), true
		}
	})
	return found
}

func (s *singletons) follow(view *sharding.View, inDefaultEnvironment bool) {
	s.change(func() {
		s.leads, s.follows = inDefaultEnvironment && view.Leader() && view.Ready() == nil, view.Follower()
	})
}

func (s *singletons) giveWay(usurped bool) { s.change(func() { s.usurped = usurped }) }

// run starts the singletons when the instance leads, and returns when ctx ends
// or they cannot go on. They outlast a lapse, fenced, so an outage ends no process.
func (s *singletons) run(ctx context.Context, pass *sharding.Pass) error {
	var tasks sync.WaitGroup
	// A singleton that is slow to stop is fenced, and the Lease must not wait.
	defer waitAtMost(&tasks, time.Second)
	ctx, cancel := context.WithCancel(pass.Bind(ctx))
	defer cancel()
	elect := sync.OnceFunc(func() { close(s.elected) })
	ended := make(chan error)
	for running := 0; ; {
		s.mu.Lock()
		var due []manager.Runnable
		if s.leads && !s.usurped {
			due, s.waiting = s.waiting, nil
			elect()
		}
		deposed := (s.follows || s.usurped) && running > 0
		s.mu.Unlock()
		if deposed {
			return errDeposed
		}
		for _, runnable := range due {
			running++
			tasks.Go(func() {
				select {
				case ended <- runnable.Start(ctx):
				case <-ctx.Done():
				}
			})
		}
		select {
		case <-ctx.Done():
			return nil
		case <-s.news:
		case err := <-ended:
			if running--; err != nil && ctx.Err() == nil {
				return err
			}
		}
	}
}
