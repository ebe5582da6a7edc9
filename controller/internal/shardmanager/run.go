package shardmanager

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/utils/ptr"

	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/member"
	"envshard.dev/envshard/internal/protocol/roster"
)

// A membership is the member's work on the Leases.
type membership struct {
	stop context.CancelFunc
	// listed is closed at the first view, and ended once err is set.
	listed, ended chan struct{}
	err           error
}

// startMember runs the member, which stands by until the joinCondition is met. The
// informers wait for its first list of the Leases. If that shows nobody at work,
// their own lists come after every write of the last owners, and need no catch-up.
func (m *Manager) startMember(ctx context.Context) *membership {
	ctx, stop := context.WithCancel(logr.NewContext(context.WithoutCancel(ctx), m.log))
	ms := &membership{stop: stop, listed: make(chan struct{}), ended: make(chan struct{})}
	reportRollout := m.reporter.RolloutEvents()
	markListed := sync.OnceFunc(func() {
		close(ms.listed)
		m.feeds.Begin()
	})
	go func() {
		// The manager hears of an error only once its caches have synced.
		defer m.feeds.Begin()
		defer close(ms.ended)
		ms.err = m.member.Run(ctx, member.Shell{
			Client: m.leases, Clock: m.clock, Log: m.log, Recorder: m.recorder, InUse: m.instance.EnvironmentInUse, Requested: m.instance.Requested,
			Changed: func(view *decision.View) {
				m.share.Refresh()
				markListed()
				m.instance.Review()
				reportRollout(view)
				m.singletons.setView(view)
			},
		})
		if ms.err != nil && m.member.Fence().HasWork() {
			m.abort(ms.err)
		}
	}()
	return ms
}

// run is the instance's main loop: it starts up, joins its environment, works
// until running ends or a task fails, and leaves. The tasks have a context of their
// own, because leaving takes Lease writes and handovers after that.
func (m *Manager) run(running context.Context) error {
	ctx, cancel := context.WithCancel(logr.NewContext(context.WithoutCancel(running), m.log))
	stop, fail := context.WithCancelCause(running)
	var tasks sync.WaitGroup
	launch := func(task func() error) {
		tasks.Go(func() {
			if err := task(); err != nil && ctx.Err() == nil {
				fail(err)
			}
		})
	}

	launch(func() error {
		<-m.membership.ended
		return m.membership.err
	})
	tasks.Go(func() { m.monitor.Run(ctx, m.instance) })
	launch(func() error { return m.startUp(ctx, &tasks) })
	if m.election != nil {
		launch(func() error { return m.election.Run(ctx, m.onElectionChange) })
	}
	switch err := m.singletons.run(stop); {
	case errors.Is(err, errLeadershipLost):
		m.abort(err)
	case err != nil:
		fail(err)
	}

	m.log.Info("Leaving: draining reconciles, then releasing the Lease")
	m.member.Leave()
	go m.singletons.finish()
	m.awaitRelease()
	cancel()
	m.membership.stop()
	m.instance.End(stopGrace)
	waitAtMost(&tasks, stopGrace)
	m.singletons.tasks.Wait() // If the instance had lost its Lease, awaitRelease has not waited for these.
	// A Runnable can fail with context.Canceled too, from a context of its own.
	if err := context.Cause(stop); running.Err() == nil || !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

// awaitRelease returns when the member has left, or has had no work for a while and still cannot.
// The member keeps its Lease for as long as work goes on. Only the embedded manager's
// GracefulShutdownTimeout limits that: Start then returns, and the Lease is left to run out.
func (m *Manager) awaitRelease() {
	for hadWork := false; ; {
		select {
		case <-m.membership.ended:
			return
		case <-time.After(leaveTimeout(*m.config)):
		}
		hasWork := m.member.Fence().HasWork()
		if !hasWork && !hadWork {
			m.log.Info("Could not release the Lease; peers will wait for it to run out")
			return
		}
		if hadWork = hasWork; hasWork {
			m.log.Info("Waiting for work that has not stopped, although its context was cancelled")
		}
	}
}

// startUp lets the instance join once it could do its share of the work. If it
// joined sooner, it would be given partitions whose objects then had to wait.
func (m *Manager) startUp(ctx context.Context, tasks *sync.WaitGroup) error {
	if err := m.instance.Start(ctx, tasks); err != nil {
		return err
	}
	select {
	case <-m.membership.listed:
	case <-ctx.Done():
		return nil
	}
	m.awaitRightLeaseNamespace(ctx)
	m.joinCondition.setStartupErr(nil)
	return nil
}

// awaitRightLeaseNamespace catches a mistyped --lease-namespace. It blocks while
// that namespace has none of the operator's Leases, and every claim on the objects
// was made from another one. Two sets of Leases would not see each other.
func (m *Manager) awaitRightLeaseNamespace(ctx context.Context) {
	for logged := false; len(m.member.View().Environments(roster.Absent)) == 0; logged = true {
		err := m.instance.CheckLeaseNamespace(ctx)
		if err == nil {
			return
		}
		if m.joinCondition.setStartupErr(err); !logged && ctx.Err() == nil {
			m.log.Error(err, "Not joining")
		}
		select {
		case <-time.After(m.config.LeaseDuration):
		case <-ctx.Done():
			return
		}
	}
}

// stopGrace is how long the library's own tasks get to end.
const stopGrace = time.Second

// leaveTimeout is how long an instance tries to drain and release its Lease. The
// release gets 3 s by default, which fits in a pod's grace period of 10 s. It gets
// more with a longer Lease, which peers would otherwise have to wait out.
func leaveTimeout(config member.Config) time.Duration {
	return config.DrainTimeout + min(max(config.LeaseDuration*3/10, 3*time.Second), 10*time.Second)
}

// shutdownTimeout returns the GracefulShutdownTimeout for controller-runtime's
// manager. When that runs out the manager cancels every reconcile, so it must
// cover the drain. Zero (do not wait) and below (wait for ever) keep their meaning.
func shutdownTimeout(configured *time.Duration, config member.Config) time.Duration {
	timeout := ptr.Deref(configured, 30*time.Second) // controller-runtime's default
	if timeout <= 0 {
		return timeout
	}
	return max(timeout, leaveTimeout(config)+2*stopGrace)
}

// waitAtMost waits for tasks, but gives up after limit.
func waitAtMost(tasks *sync.WaitGroup, limit time.Duration) {
	ctx, done := context.WithCancel(context.Background())
	defer time.AfterFunc(limit, done).Stop()
	go func() {
		tasks.Wait()
		done()
	}()
	<-ctx.Done()
}
