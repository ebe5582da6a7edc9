package fence

import (
	"envshard.dev/envshard/internal/protocol/crash"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/lease"
)

// An Access is the instance's access to one object, or to all the work in a partition that
// has no claim. It issues the permits for that work, counts what runs under them, and keeps the
// partition from moving until all of that has ended. It does not know why it is opened or drained.
//
// The lock of its [State] guards every field. The small ones stand together, which saves a third of its size.
type Access struct {
	fence *State
	// subject has the object's key, and the function that wakes whoever steers this access.
	subject crash.Subject
	// namespace is the object's, once it has been admitted.
	namespace string

	// permit is nil unless reconciles are admitted or being drained.
	permit *WritePermit
	// running counts the reconciles in progress, and writing the writes.
	running, writing int
	// unknownWriteAt is when a write failed that may yet commit. It is nil if there is none.
	unknownWriteAt *lease.Instant
	// The drain timeout counts from drainStartedAt, and the grace of an overrun from revokedAt.
	drainStartedAt, revokedAt lease.Instant
	// reservation is nil unless the API server refuses the object's claim.
	reservation *reservation

	partition format.Partition
	phase     Phase
	// slot is the key's place in the crash note while running is not zero.
	slot uint8
	// deleted says that only the object's last calls remain. Those may begin also in a drain or a pause.
	deleted bool
	// turnedAway says that a reconcile could not begin although the permit is still good,
	// so the object must be enqueued again.
	turnedAway bool
	// wakeWhenIdle asks for a wake-up at the end of the last reconcile.
	wakeWhenIdle bool
	// drainEndReported says that there has been a wake-up for the end of the drain. One at
	// every step would flood the caller when thousands of objects move.
	drainEndReported bool
	// justGranted says that the reservation was granted since [Locked.JustReserved] was last called.
	justGranted bool
}

// A Phase says whether reconciles may begin under an [Access], and whether they may go on.
type Phase uint8

const (
	// Closed does not have the object.
	Closed Phase = iota
	// Open has the object, and lets reconciles begin whenever it has a permit.
	Open
	// Draining lets the reconciles end, and starts no more.
	Draining
	// Evicted is draining without a right to the partition: another instance may
	// be at work in it already. Invariant: there is no permit, and none is issued.
	Evicted
)

// NewAccess returns a closed access in a partition. It calls wake when the access
// may have news for its user. wake runs under the lock, and must not block or call back.
func (s *State) NewAccess(partition format.Partition, wake func()) *Access {
	return &Access{fence: s, partition: partition, subject: crash.Subject{Wake: wake}}
}

// Partition returns the partition of the access.
func (a *Access) Partition() format.Partition { return a.partition }

// Unclaimed steers an access that stands for all the work in its partition that has no
// claim. That work is the default environment's. Call it when the view changes, and on
// a wake-up. It reports whether reconciles have just been admitted, and are to be enqueued.
func (a *Access) Unclaimed(now lease.Instant) (admitted bool) {
	s := a.fence
	s.mu.Lock()
	defer s.mu.Unlock()
	ours := s.view.IsDefault() && s.view.Partitions().Has(a.partition)
	if !ours {
		a.startDrain(now)
	}
	if a.phase >= Draining && a.workEnded(now) {
		a.close(now)
	}
	last := a.permit
	if admitted = ours && a.phase < Draining && !a.mustAwaitRenewal(now) && a.admit(); a.permit != last {
		a.permit.issuedAt = now
	}
	return admitted
}

// Close revokes the permit, and lets the partition move once no write is under way.
func (a *Access) Close(now lease.Instant) {
	a.fence.mu.Lock()
	defer a.fence.mu.Unlock()
	a.close(now)
}

// Idle reports whether the access is closed and has no work outstanding, so that it can be dropped.
func (a *Access) Idle(now lease.Instant) bool {
	a.fence.mu.Lock()
	defer a.fence.mu.Unlock()
	return a.phase == Closed && a.workEnded(now)
}

// The remaining methods in this file need the lock.

func (a *Access) wake() { a.subject.Wake() }

func (a *Access) close(now lease.Instant) {
	a.revoke(ErrLost, now)
	a.fence.suspects.End(&a.subject)
	a.phase, a.deleted = Closed, false
	a.ended(now)
}

// admit lets reconciles begin, and reports whether they could not before.
func (a *Access) admit() bool {
	if a.permit != nil && !a.turnedAway {
		return false
	}
	if a.permit == nil {
		a.permit = newPermit(a)
	}
	a.phase, a.turnedAway = max(a.phase, Open), false // A drain goes on.
	a.fence.markBusy(a)
	return true
}

// mustAwaitRenewal reports whether the instance may not work now, and if so has
// the access woken when it may. The caller cannot rely on a new view for that,
// because a lapse can be over before any view shows it.
func (a *Access) mustAwaitRenewal(now lease.Instant) bool {
	if a.fence.check(now) == nil {
		return false
	}
	a.fence.awaitingRenewal[a] = struct{}{}
	return true
}
