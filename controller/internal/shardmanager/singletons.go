package shardmanager

import (
	"context"
	"errors"
	"sync"

	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"envshard.dev/envshard/controller/internal/concurrent"
	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/member"
	"envshard.dev/envshard/lease"
)

var (
	errLeadershipLost = errors.New("another process leads now, and work that needs leader election cannot be stopped and started again: restart the process")
	errSteppingDown   = errors.New("the instance must give up the lead, and work that needs leader election cannot be stopped and started again: restart the process")
)

// singletons are the work that needs leader election. It runs in the leader of the default environment alone.
//
// A controller's reconciles wait while the Lease has lapsed, so a leader that has only controllers rides
// out an outage. Any other Runnable, and whatever waits for Elected, may start goroutines that nothing
// can stop. A leader that has such work ends when its Lease lapses, as it would under leader election.
type singletons struct {
	member *member.Member
	clock  lease.Clock
	// elected is closed when they start.
	elected chan struct{}
	// updated wakes run after a change to the fields under mu.
	updated chan struct{}
	// tasks has those that have started and not yet returned.
	tasks sync.WaitGroup
	// endUnstoppable is nil until work that cannot be stopped has begun. Only run and finish use it.
	endUnstoppable func()

	mu sync.Mutex
	// waiting has those that have yet to start.
	waiting []manager.Runnable
	// wanted says that the operator has such work, and unstoppable that some of it is no controller.
	wanted, unstoppable bool
	view                *decision.View
	// outsiderLeads says that a process without envshard has the old election Lease.
	outsiderLeads bool
}

func newSingletons(member *member.Member, clock lease.Clock) *singletons {
	return &singletons{member: member, clock: clock, view: &decision.View{}, elected: make(chan struct{}), updated: make(chan struct{}, 1)}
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
	concurrent.Signal(s.updated)
}

// add takes a Runnable that has not started. It is stoppable if its reconciler is behind [singletons.whileLeading].
func (s *singletons) add(runnable manager.Runnable, stoppable bool) {
	s.update(func() {
		s.waiting, s.wanted, s.unstoppable = append(s.waiting, runnable), true, s.unstoppable || !stoppable
	})
}

func (s *singletons) awaitElected() <-chan struct{} {
	s.update(func() { s.wanted, s.unstoppable = true, true })
	return s.elected
}

func (s *singletons) setView(view *decision.View) { s.update(func() { s.view = view }) }

func (s *singletons) setOutsiderLeads(leads bool) { s.update(func() { s.outsiderLeads = leads }) }

// run starts the singletons when the instance leads. It cancels them and returns,
// without waiting, when ctx ends, one of them fails or the instance stops leading.
func (s *singletons) run(ctx context.Context) error {
	ctx, cancel := context.WithCancel(s.member.Fence().LeaderPermit().Bind(ctx))
	defer cancel()
	elect, failed := sync.OnceFunc(func() { close(s.elected) }), make(chan error)
	for led := false; ; {
		s.mu.Lock()
		view, outsiderLeads, unstoppable := s.view, s.outsiderLeads, s.unstoppable
		var due []manager.Runnable
		var later <-chan struct{}
		if s.wanted && view.IsDefault() && view.Leader() && view.Ready() == nil && !outsiderLeads {
			if unstoppable && s.endUnstoppable == nil {
				_, s.endUnstoppable, later = s.member.Fence().BeginLeading(s.clock())
			}
			if later == nil {
				due, s.waiting, led = s.waiting, nil, true
				elect()
			}
		}
		s.mu.Unlock()
		switch {
		case led && (view.Follower() || outsiderLeads):
			return errLeadershipLost
		case led && (!view.IsDefault() || (view.Leaving() && s.endUnstoppable != nil)):
			return errSteppingDown
		}
		for _, runnable := range due {
			s.tasks.Go(func() {
				if err := runnable.Start(ctx); err != nil {
					select {
					case failed <- err:
					case <-ctx.Done():
					}
				}
			})
		}
		select {
		case <-ctx.Done():
			return nil
		case <-s.updated:
		case <-later:
		case err := <-failed:
			if ctx.Err() == nil {
				return err
			}
		}
	}
}

// finish follows run. It lets the member give up the lead once the singletons have returned.
func (s *singletons) finish() {
	if s.tasks.Wait(); s.endUnstoppable != nil {
		s.endUnstoppable()
	}
}

// whileLeading makes a controller's reconciles wait for the lead, and cancels them when the Lease lapses.
func (s *singletons) whileLeading(next reconcile.Reconciler) reconcile.Reconciler {
	return reconcile.Func(func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
		valid, end, later := s.member.Fence().BeginLeaderReconcile(s.clock())
		for ; later != nil; valid, end, later = s.member.Fence().BeginLeaderReconcile(s.clock()) {
			select {
			case <-later:
			case <-ctx.Done():
				return reconcile.Result{}, context.Cause(ctx)
			}
		}
		defer end()
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		defer context.AfterFunc(valid, func() { cancel(context.Cause(valid)) })()
		result, err := next.Reconcile(ctx, request)
		if err == nil && valid.Err() != nil {
			err = context.Cause(valid) // It may have been cut short, so it must run again.
		}
		return result, err
	})
}
