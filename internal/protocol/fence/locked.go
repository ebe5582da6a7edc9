package fence

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/lease"
)

// Locked is an [Access] whose caller holds the fence's lock. The view cannot change meanwhile,
// so what the caller decides on it still holds when it admits reconciles. The lock is the
// whole instance's: do no I/O under it, and run none of the author's code.
type Locked struct{ a *Access }

// Lock takes the fence's lock, until [Locked.Unlock].
func (a *Access) Lock() Locked {
	a.fence.mu.Lock()
	return Locked{a}
}

// Unlock ends the use of l.
func (l Locked) Unlock() { l.a.fence.mu.Unlock() }

// View returns the view by which the fence goes.
func (l Locked) View() *decision.View { return l.a.fence.view }

// Epoch returns the epoch of the access's partition in that view.
func (l Locked) Epoch() uint32 { return l.a.fence.view.Epoch(l.a.partition) }

// Phase returns the phase of the access.
func (l Locked) Phase() Phase { return l.a.phase }

// Reconciling reports whether a reconcile runs.
func (l Locked) Reconciling() bool { return l.a.running > 0 }

// WakeWhenIdle asks for a wake-up at the end of the last reconcile.
func (l Locked) WakeWhenIdle() { l.a.wakeWhenIdle = true }

// WorkEnded reports whether no reconcile runs, and no write can still commit.
func (l Locked) WorkEnded(now lease.Instant) bool { return l.a.workEnded(now) }

// MustAwaitRenewal reports whether the Lease has lapsed. If so, a wake-up follows its renewal.
func (l Locked) MustAwaitRenewal(now lease.Instant) bool { return l.a.mustAwaitRenewal(now) }

// Open keeps the partition from moving, for an object that the instance got in some epoch. It admits
// no reconcile yet. If the partition has moved since, the access is evicted at once.
func (l Locked) Open(epoch uint32, now lease.Instant) {
	a := l.a
	if a.phase != Closed {
		return
	}
	a.phase = Open
	a.fence.markBusy(a)
	if epoch == 0 || epoch != l.Epoch() {
		a.evict(now)
	}
}

// Identify says which object the reconciles are for. The crash note, the suspects and the pauses go by that.
func (l Locked) Identify(object metav1.Object) {
	l.a.subject.Key, l.a.namespace = format.KeyOf(object.GetUID()), object.GetNamespace()
}

// Admit lets reconciles begin. It reports whether they could not before, so that the object must be enqueued.
func (l Locked) Admit() bool { return l.a.admit() }

// Revoke cancels the reconciles at once, because the object is no longer the instance's.
func (l Locked) Revoke(now lease.Instant) { l.a.revoke(ErrLost, now) }

// StartDrain lets no more reconciles begin. Those that run are cancelled after the drain timeout.
func (l Locked) StartDrain(now lease.Instant) { l.a.startDrain(now) }

// FinishDrain reports whether the work has ended. If so it revokes the permit,
// since a goroutine that a reconcile left behind must not write from here on.
func (l Locked) FinishDrain(now lease.Instant) bool {
	ended := l.a.workEnded(now)
	if ended {
		l.a.revoke(ErrLost, now)
	}
	return ended
}

// AllowLastCalls says that the object is deleted, and reports whether its last calls may be admitted.
// They may even after a drain has revoked the permit, while the Lease is valid and the drain timeout
// has not passed. Until then the access keeps the partition from moving, so no peer can have begun.
func (l Locked) AllowLastCalls(now lease.Instant) bool {
	a := l.a
	a.turnedAway, a.deleted = a.turnedAway || !a.deleted, true
	return a.permit != nil || a.phase == Open ||
		(a.phase == Draining && now.AtLeast(a.drainStartedAt) < a.fence.drainTimeout && a.fence.check(now) == nil)
}

// Guilty reports whether the object crashes this build, so that no reconcile of it may begin.
func (l Locked) Guilty() bool { return l.a.fence.suspects.Guilty(&l.a.subject) && !l.a.deleted }

// Quarantined says that a guilty object is paused, so that the leader can take it off the list of suspects.
func (l Locked) Quarantined(now lease.Instant) {
	s := l.a.fence
	s.suspects.Survived(&l.a.subject, now)
	s.suspects.Update(s.view.Suspects(), now)
	s.wakeMember()
}
