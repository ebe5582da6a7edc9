package controller

import (
	"context"
	"errors"
	"sync"

	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"envshard.dev/envshard/sharding"
)

var errLeadershipLost = errors.New("another process leads now, and Runnables that need leader election cannot be started twice: restart the process")

// singletons are the Runnables that need leader election. They run in the leader
// of the default environment alone.
type singletons struct {
	// elected is closed when they start.
	elected chan struct{}
	// updated wakes run after a change to the fields under mu.
	updated chan struct{}
	// tasks has those that have started and not yet returned.
	tasks sync.WaitGroup

	mu sync.Mutex
	// waiting has those that have yet to start.
	waiting []manager.Runnable
	// selfLeads says that this instance leads and can work, and peerLeads that
	// another instance leads. During an outage neither is true.
	selfLeads, peerLeads bool
	// outsiderLeads says that a process without envshard has the old election Lease.
	outsiderLeads bool
}

func newSingletons() *singletons {
	return &singletons{elected: make(chan struct{}), updated: make(chan struct{}, 1)}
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

// update makes a change under the lock, and wakes run.
func (s *singletons) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	select {
	case s.updated <- struct{}{}:
	default:
	}
}

func (s *singletons) add(runnable manager.Runnable) {
	s.update(func() { s.waiting = append(s.waiting, runnable) })
}

func (s *singletons) setLeadership(view *sharding.View) {
	s.update(func() {
		s.selfLeads, s.peerLeads = view.IsDefault() && view.Leader() && view.Ready() == nil, view.Follower()
	})
}

func (s *singletons) setOutsiderLeads(leads bool) { s.update(func() { s.outsiderLeads = leads }) }

// run starts the singletons when the instance leads. It cancels them and returns,
// without waiting, when ctx ends, one of them fails or another process leads.
//
// While the instance's Lease has lapsed they keep running, and pass refuses their
// writes. They cannot be started twice, so stopping them would end the process at
// every outage of the API server.
func (s *singletons) run(ctx context.Context, pass *sharding.Pass) error {
	ctx, cancel := context.WithCancel(pass.Bind(ctx))
	defer cancel()
	elect := sync.OnceFunc(func() { close(s.elected) })
	ended := make(chan error)
	for running := 0; ; {
		s.mu.Lock()
		var due []manager.Runnable
		if s.selfLeads && !s.outsiderLeads {
			due, s.waiting = s.waiting, nil
			elect()
		}
		lost := (s.peerLeads || s.outsiderLeads) && running > 0
		s.mu.Unlock()
		if lost {
			return errLeadershipLost
		}
		for _, runnable := range due {
			running++
			s.tasks.Go(func() {
				select {
				case ended <- runnable.Start(ctx):
				case <-ctx.Done():
				}
			})
		}
		select {
		case <-ctx.Done():
			return nil
		case <-s.updated:
		case err := <-ended:
			if running--; err != nil && ctx.Err() == nil {
				return err
			}
		}
	}
}
