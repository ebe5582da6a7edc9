package sharding

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"envshard.dev/envshard/lease"
)

// Why a pass was revoked. These are the causes of a reconcile's context.
var (
	errLapsed    = errors.New("the instance's Lease has lapsed")
	errDrained   = errors.New("the object is moving, and the drain timeout has passed")
	errLost      = errors.New("the object is no longer this instance's")
	errNotLeader = errors.New("this instance does not lead its environment")
	// errUndecided is no refusal: the caller waits, and asks again.
	errUndecided = errors.New("the instance woke past its deadline, and is trying to renew")
)

// A gate is the state that a [Member] shares with the goroutines that work on
// objects. The member puts in the view and the deadline, and learns which
// partitions still have work. One lock covers the gate and all its custodies and
// passes, and is never held across I/O.
type gate struct {
	duration, drainTimeout time.Duration
	// wakeups makes [Member.Run] take a step at once.
	wakeups chan struct{}
	// running ends when the member has stopped for good.
	running context.Context
	stop    context.CancelFunc
	// engaged says that every write is fenced: see [Member.InstancePass].
	engaged atomic.Bool

	mu       sync.Mutex
	view     *View
	deadline lease.Deadline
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

	// busy has the custodies that have an object, or had one and whose work has
	// not settled. Invariant: a drain is acknowledged only once its partitions
	// have none.
	busy [partitionCount]map[*Custody]struct{}
	// busyPartitions has the partitions for which busy is not empty.
	busyPartitions Set
	activity
	trials       trials
	reservations []*reservation
	// behindSince has the custodies that wait for the cache to show their object.
	behindSince map[*Custody]lease.Instant
	// deaths are the proofs that the member has been given. An entry never changes.
	deaths []death
	// closing has the partitions that are to be drained once no reconcile runs in them.
	closing Set
	// awaitingTimeout has the custodies that wait for time to pass, and
	// awaitingRenewal those that wait for the Lease to be renewed.
	awaitingTimeout, awaitingRenewal map[*Custody]struct{}
	// lapsed says that the deadline has passed, and the passes have been revoked.
	lapsed bool
	// untilLapse ends then, or with running. It is replaced when the Lease is valid again.
	untilLapse context.Context
	lapse      context.CancelCauseFunc
	// leaderTasks counts the work that [Member.BeginLeading] has started.
	leaderTasks int
	// overrunningSince is nil unless work runs that should have ended.
	overrunningSince *lease.Instant

	// requested has the tasks that have yet to finish, so that a thousand objects
	// with one claim cause one task. The member has yet to begin newTasks.
	requested map[leaseTask]bool
	newTasks  []leaseTask
}

func newGate(config Config, view *View) *gate {
	running, stop := context.WithCancel(context.Background())
	untilLapse, lapse := context.WithCancelCause(running)
	return &gate{
		untilLapse: untilLapse, lapse: lapse,
		duration: config.LeaseDuration, drainTimeout: config.DrainTimeout, view: view,
		activity: activity{note: newNoteWriter(config.CrashNote)},
		trials:   trials{version: buildName(config.Version, config.Build), open: map[objectKey]suspect{}, survivedAt: map[suspect]lease.Instant{}},
		running:  running, stop: stop, wakeups: make(chan struct{}, 1), requested: map[leaseTask]bool{},
		awaitingTimeout: map[*Custody]struct{}{}, awaitingRenewal: map[*Custody]struct{}{}, behindSince: map[*Custody]lease.Instant{},
	}
}

func (g *gate) nameInNote(leaseName string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.note.name(leaseName)
}

// nextUpdate returns a channel that is closed at the member's next step. It needs the lock.
func (g *gate) nextUpdate() <-chan struct{} {
	if g.updated == nil {
		g.updated = make(chan struct{})
	}
	return g.updated
}

// wakeMember asks the member for a step.
func (g *gate) wakeMember() {
	select {
	case g.wakeups <- struct{}{}:
	default:
	}
}

// check says whether the instance may work. It reads the clock for itself,
// because after a pause a reconcile can get here before the member does.
func (g *gate) check(now lease.Instant) error {
	if g.deadline.Left(now) > 0 {
		return nil
	}
	if g.paused(now) {
		// If the machine was suspended, the member's timer has not run out yet.
		g.wakeMember()
	}
	// A developer has resumed from a breakpoint. The keeper kept the objects from
	// moving meanwhile, so the reconcile is not cancelled yet: its writes wait for
	// up to half a duration, to see whether the Lease can be renewed.
	if g.hasKeeper && !g.lapsed && (g.paused(now) || (g.woke && now.AtMost(g.wokeAt) < g.duration/2)) {
		return errUndecided
	}
	return errLapsed
}

// paused reports whether the member has missed so many steps that the process must
// have been stopped, by a debugger, a signal or a suspend.
func (g *gate) paused(now lease.Instant) bool { return now.AtMost(g.updatedAt) > g.duration/4 }

// update applies a step of the member, and returns the partitions that still
// have work although the view does not own them.
func (g *gate) update(view *View, deadline lease.Deadline, hasKeeper bool, finished []leaseTask, now lease.Instant) (busy Set) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.paused(now) {
		g.woke, g.wokeAt = true, now
	}
	// Check the old deadline before taking the new one. If it has passed, the
	// reconciles that began under it are cancelled, even though the Lease is valid
	// again.
	g.revokeIfLapsed(now)
	if g.suspended {
		deadline = lease.Deadline{}
	}
	last := g.view
	g.view, g.deadline, g.hasKeeper, g.updatedAt = view, deadline, hasKeeper, now
	if g.lapsed && deadline.Left(now) > 0 {
		g.lapsed = false
		g.untilLapse, g.lapse = context.WithCancelCause(g.running)
		g.each(g.busyPartitions, func(c *Custody) { c.wake() })
	}
	g.revokeIfLapsed(now)
	g.endDoubts(g.duration, now)
	g.updateTrials(now)

	if view != last {
		// A partition that is retained but no longer owned gets a drain. One that is
		// not even retained may have a new owner already, so its work stops at once.
		kept, retained := view.owned, view.retained
		if !view.continues(last) {
			kept, retained = Set{}, Set{}
		}
		g.each(g.busyPartitions.without(kept), func(c *Custody) {
			if !retained.Has(c.partition) {
				c.evict(now)
			}
			c.startDrain(now)
		})
	}
	for c := range g.awaitingTimeout {
		c.tick(now)
	}
	if len(g.awaitingRenewal) > 0 && deadline.Left(now) > 0 {
		for c := range g.awaitingRenewal {
			c.wake()
		}
		clear(g.awaitingRenewal)
	}
	for _, task := range finished {
		delete(g.requested, task)
	}
	if g.updated != nil {
		close(g.updated)
		g.updated = nil
	}
	return g.busyPartitions.without(view.owned)
}

// shut ends all work, when the member has stopped for good.
func (g *gate) shut(now lease.Instant) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.deadline, g.hasKeeper = lease.Deadline{}, false
	g.revokeIfLapsed(now)
	g.stop()
}

func (g *gate) revokeIfLapsed(now lease.Instant) {
	if !g.lapsed && errors.Is(g.check(now), errLapsed) {
		g.lapsed = true
		g.lapse(errLapsed)
		g.each(g.busyPartitions, func(c *Custody) { c.revoke(errLapsed, now) })
	}
}

func (g *gate) each(partitions Set, do func(*Custody)) {
	for p := range partitions.All() {
		for c := range g.busy[p] {
			do(c)
		}
	}
}

// trackTimeouts has the member call [Custody.tick] at every step. The first custody to
// need that wakes the member, which may be in a long sleep.
func (g *gate) trackTimeouts(c *Custody) {
	if len(g.awaitingTimeout) == 0 {
		g.wakeMember()
	}
	g.awaitingTimeout[c] = struct{}{}
}

// hasTimeouts reports whether any custody waits for time to pass.
func (g *gate) hasTimeouts() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return len(g.awaitingTimeout) > 0 || g.overrunningSince != nil
}

// hasObjects reports whether any custody has yet to relinquish its object. One
// that awaits the outcome of a write does not count, since that takes a whole lease duration.
func (g *gate) hasObjects() (found bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.each(g.busyPartitions, func(c *Custody) { found = found || (c.stage != vacant && !c.unknownWrite) })
	return found
}

func (g *gate) markBusy(c *Custody) {
	if g.busy[c.partition] == nil {
		g.busy[c.partition] = map[*Custody]struct{}{}
	}
	g.busy[c.partition][c] = struct{}{}
	g.busyPartitions.add(c.partition)
}

// markIdle takes a custody out of busy. If it was the last in a partition that is
// being given up, the member is woken to acknowledge that.
func (g *gate) markIdle(c *Custody) {
	delete(g.busy[c.partition], c)
	delete(g.awaitingTimeout, c)
	if len(g.busy[c.partition]) == 0 && g.busyPartitions.Has(c.partition) {
		g.busy[c.partition] = nil
		g.busyPartitions.remove(c.partition)
		if !g.view.owned.Has(c.partition) {
			g.wakeMember()
		}
	}
}

func (g *gate) requestTask(task leaseTask) {
	if task.kind != 0 && !g.requested[task] {
		g.requested[task] = true
		g.newTasks = append(g.newTasks, task)
		g.wakeMember()
	}
}

func (g *gate) takeTasks() (tasks []leaseTask) {
	g.mu.Lock()
	defer g.mu.Unlock()
	tasks, g.newTasks = g.newTasks, nil
	return tasks
}
