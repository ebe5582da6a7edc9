package fence

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"envshard.dev/envshard/internal/protocol/crash"
	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/liveness"
	"envshard.dev/envshard/lease"
)

// Why a permit was revoked. These are the causes of a reconcile's context.
var (
	ErrLapsed    = errors.New("the instance's Lease has lapsed")
	ErrDrained   = errors.New("the object is moving, and the drain timeout has passed")
	ErrLost      = errors.New("the object is no longer this instance's")
	errNotLeader = errors.New("this instance does not lead its environment")
	// errUndecided is no refusal: the caller waits, and asks again.
	errUndecided = errors.New("the instance woke past its deadline, and is trying to renew")
)

// A State says who may write now. The member puts in the view and the deadline, and learns
// which partitions still have work. One lock covers it with all its accesses and permits,
// because a new view must revoke permits at once. The lock is never held across I/O.
type State struct {
	duration, drainTimeout time.Duration
	wakeMember             func()
	// running ends when the member has stopped for good.
	running context.Context
	stop    context.CancelFunc
	// engaged says that a write needs a permit even if its context has none: see [State.InstancePermit].
	engaged atomic.Bool

	mu       sync.Mutex
	view     *decision.View
	deadline liveness.Deadline
	// suspended keeps the deadline at zero, so that nothing may work.
	suspended bool
	// hasKeeper says that a keeper keeps the environment present.
	hasKeeper bool
	// updatedAt is the time of the member's last step. If woke, wokeAt is that of
	// its first step after the latest pause of the process.
	updatedAt, wokeAt lease.Instant
	woke              bool
	// updated, if not nil, is closed at the next update. Writes that got
	// errUndecided wait on it.
	updated chan struct{}

	// busy has the accesses that have an object, or had one and whose work has
	// not settled. Invariant: a drain is acknowledged only once its partitions
	// have none.
	busy [format.PartitionCount]map[*Access]struct{}
	// busyPartitions has the partitions for which busy is not empty.
	busyPartitions format.Set
	activity
	suspects     *crash.Suspects
	reservations []*reservation
	// closing has the partitions that are to be drained once no reconcile runs in them.
	closing format.Set
	// awaitingTimeout has the accesses that wait for time to pass, and
	// awaitingRenewal those that wait for the Lease to be renewed.
	awaitingTimeout, awaitingRenewal map[*Access]struct{}
	// lapsed says that the deadline has passed, and the permits have been revoked.
	lapsed bool
	// untilLapse ends then, or with running. It is replaced when the Lease is valid again.
	untilLapse context.Context
	lapse      context.CancelCauseFunc
	// leaderTasks counts the work that [State.BeginLeading] has started.
	leaderTasks int
	// overrunningSince is nil unless work runs that should have ended.
	overrunningSince *lease.Instant
}

// Options are what a [State] is made from.
type Options struct {
	LeaseDuration, DrainTimeout time.Duration
	// CrashNote, unless it is nil, is kept up to date with the work that is under way.
	CrashNote io.WriterAt
	// Suspects is the fence's from now on, and is used only under its lock.
	Suspects *crash.Suspects
	// WakeMember asks the member for a step. It must not block or call back.
	WakeMember func()
}

// New returns a fence that lets nothing through until [State.Update] gives it a deadline.
func New(o Options, view *decision.View) *State {
	running, stop := context.WithCancel(context.Background())
	untilLapse, lapse := context.WithCancelCause(running)
	return &State{
		duration: o.LeaseDuration, drainTimeout: o.DrainTimeout, wakeMember: o.WakeMember,
		running: running, stop: stop, untilLapse: untilLapse, lapse: lapse,
		view: view, activity: activity{note: format.NewCrashNoteWriter(o.CrashNote)}, suspects: o.Suspects,
		awaitingTimeout: map[*Access]struct{}{}, awaitingRenewal: map[*Access]struct{}{},
	}
}

// View returns the latest view. A new pointer means that something changed.
func (s *State) View() *decision.View {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.view
}

// Margin returns the time left until the instance must stop working.
func (s *State) Margin(now lease.Instant) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.deadline.Left(now)
}

// Suspend stops all work as a lapse would. After false, the next update lets it begin again.
func (s *State) Suspend(suspended bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.suspended = suspended; suspended {
		s.deadline = liveness.Deadline{}
	}
}

// ClearedSuspects returns those that the leader may take off its list.
func (s *State) ClearedSuspects() []format.Suspect {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.suspects.Cleared()
}

// NameInNote puts the name of the instance's Lease into its crash note, before that Lease is created.
func (s *State) NameInNote(leaseName string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.note.SetLeaseName(leaseName)
}

// nextUpdate returns a channel that is closed at the member's next step. It needs the lock.
func (s *State) nextUpdate() <-chan struct{} {
	if s.updated == nil {
		s.updated = make(chan struct{})
	}
	return s.updated
}

// check says whether the instance may work. It reads the clock for itself,
// because after a freeze a reconcile can get here before the member does.
func (s *State) check(now lease.Instant) error {
	if s.deadline.Left(now) > 0 {
		return nil
	}
	if s.wasFrozen(now) {
		// If the machine was suspended, the member's timer has not run out yet.
		s.wakeMember()
	}
	// A developer has resumed from a breakpoint. The keeper kept the objects from
	// moving meanwhile, so the reconcile is not cancelled yet: its writes wait for
	// up to half a duration, to see whether the Lease can be renewed.
	if s.hasKeeper && !s.lapsed && (s.wasFrozen(now) || (s.woke && now.AtMost(s.wokeAt) < s.duration/2)) {
		return errUndecided
	}
	return ErrLapsed
}

// wasFrozen reports whether the member has missed so many steps that the process must
// have been stopped, by a debugger, a signal or a suspend.
func (s *State) wasFrozen(now lease.Instant) bool {
	return now.AtMost(s.updatedAt) > LongestStep(s.duration)
}

// LongestStep is how long the member may go without a step before the fence takes the process for frozen.
func LongestStep(leaseDuration time.Duration) time.Duration { return leaseDuration / 4 }

// Update applies a step of the member, and returns the partitions that still
// have work although the view does not own them.
func (s *State) Update(view *decision.View, deadline liveness.Deadline, hasKeeper bool, now lease.Instant) (busy format.Set) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.wasFrozen(now) {
		s.woke, s.wokeAt = true, now
	}
	// Check the old deadline before taking the new one. If it has passed, the
	// reconciles that began under it are cancelled, even though the Lease is valid
	// again.
	s.revokeIfLapsed(now)
	if s.suspended {
		deadline = liveness.Deadline{}
	}
	last := s.view
	s.view, s.deadline, s.hasKeeper, s.updatedAt = view, deadline, hasKeeper, now
	if s.lapsed && deadline.Left(now) > 0 {
		s.lapsed = false
		s.untilLapse, s.lapse = context.WithCancelCause(s.running)
		s.each(s.busyPartitions, func(a *Access) { a.wake() })
	}
	s.revokeIfLapsed(now)
	s.forgetUnknownWrites(s.duration, now)
	s.suspects.Update(view.Suspects(), now)

	if view != last {
		// A partition that is retained but no longer owned gets a drain. One that is
		// not even retained may have a new owner already, so its work stops at once.
		kept, retained := view.Partitions(), view.Retained()
		if !view.Continues(last) {
			kept, retained = format.Set{}, format.Set{}
		}
		s.each(s.busyPartitions.Without(kept), func(a *Access) {
			if !retained.Has(a.partition) {
				a.evict(now)
			}
			a.startDrain(now)
		})
	}
	for a := range s.awaitingTimeout {
		a.tick(now)
	}
	if len(s.awaitingRenewal) > 0 && deadline.Left(now) > 0 {
		for a := range s.awaitingRenewal {
			a.wake()
		}
		clear(s.awaitingRenewal)
	}
	if s.updated != nil {
		close(s.updated)
		s.updated = nil
	}
	return s.busyPartitions.Without(view.Partitions())
}

// Shut ends all work, when the member has stopped for good.
func (s *State) Shut(now lease.Instant) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.deadline, s.hasKeeper = liveness.Deadline{}, false
	s.revokeIfLapsed(now)
	s.stop()
}

func (s *State) revokeIfLapsed(now lease.Instant) {
	if !s.lapsed && errors.Is(s.check(now), ErrLapsed) {
		s.lapsed = true
		s.lapse(ErrLapsed)
		s.each(s.busyPartitions, func(a *Access) { a.revoke(ErrLapsed, now) })
	}
}

func (s *State) each(partitions format.Set, do func(*Access)) {
	for p := range partitions.All() {
		for a := range s.busy[p] {
			do(a)
		}
	}
}

// trackTimeouts has the member call Access.tick at every step. The first access to
// need that wakes the member, which may be in a long sleep.
func (s *State) trackTimeouts(a *Access) {
	if len(s.awaitingTimeout) == 0 {
		s.wakeMember()
	}
	s.awaitingTimeout[a] = struct{}{}
}

// HasTimeouts reports whether any access waits for time to pass.
func (s *State) HasTimeouts() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.awaitingTimeout) > 0 || s.overrunningSince != nil
}

// HasObjects reports whether any access has yet to relinquish its object. One
// that awaits the outcome of a write does not count, since that takes a whole lease duration.
func (s *State) HasObjects() (found bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.each(s.busyPartitions, func(a *Access) { found = found || (a.phase != Closed && a.unknownWriteAt == nil) })
	return found
}

func (s *State) markBusy(a *Access) {
	if s.busy[a.partition] == nil {
		s.busy[a.partition] = map[*Access]struct{}{}
	}
	s.busy[a.partition][a] = struct{}{}
	s.busyPartitions.Add(a.partition)
}

// markIdle takes an access out of busy. If it was the last in a partition that is
// being given up, the member is woken to acknowledge that.
func (s *State) markIdle(a *Access) {
	delete(s.busy[a.partition], a)
	delete(s.awaitingTimeout, a)
	if len(s.busy[a.partition]) == 0 && s.busyPartitions.Has(a.partition) {
		s.busy[a.partition] = nil
		s.busyPartitions.Remove(a.partition)
		if !s.view.Partitions().Has(a.partition) {
			s.wakeMember()
		}
	}
}

// CloseWhenQuiet lets no reconcile begin in these partitions from the moment that
// none runs there. It returns those in which one runs now.
func (s *State) CloseWhenQuiet(partitions format.Set) (running format.Set) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closing = partitions
	for p := range partitions.All() {
		if s.reconciles[p] > 0 {
			running.Add(p)
		}
	}
	return running
}

// isQuiet reports whether a partition that is to be given up has no reconcile now. None may
// begin then, and the member's next step drains it. It needs the lock.
func (s *State) isQuiet(p format.Partition) bool { return s.reconciles[p] == 0 && s.closing.Has(p) }
