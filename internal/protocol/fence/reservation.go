package fence

import (
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/liveness"
	"envshard.dev/envshard/lease"
)

// maxReservations bounds an instance's Lease, in which each takes 13 bytes.
const maxReservations = 4096

// UnusedFor is for how many lease durations a granted reservation stays with no work under it.
const UnusedFor = 6

// A reservation keeps other environments from an object that cannot be claimed. It is the
// object's key, in the instance's Lease. No environment claims or reconciles an object that
// another has reserved, and the reservation stays until the work on the object has ended.
//
// An instance that is valid knows the Leases as they were a lease duration ago. So a
// reservation is granted once it has been stored for that long, or at once if no other
// environment has an instance. Its owner then reads the object again, and finds any
// claim that was made in ignorance of it. The fence's lock guards a reservation.
type reservation struct {
	access *Access
	key    format.ObjectKey
	epoch  uint32
	// claim is the void one that the object has, if any. Another one ends the work at once.
	claim string
	// wanted is false while the object's verdict is not to claim it.
	wanted bool
	// firstRenewal is the number of the first that lists it. It is zero until the member's next step.
	firstRenewal uint64
	// heardAt is when the roster showed it, or nil. grantedAt is nil unless it is granted.
	heardAt, grantedAt *lease.Instant
}

// Reserve asks for a reservation, and reports whether it is granted. If not, the access is woken when it is.
func (l Locked) Reserve(uid types.UID, claim string) bool {
	a := l.a
	if s := a.fence; a.reservation == nil && len(s.reservations) < maxReservations {
		a.reservation = &reservation{access: a, key: format.KeyOf(uid), epoch: s.view.Epoch(a.partition), claim: claim, wanted: true}
		s.reservations = append(s.reservations, a.reservation)
		s.wakeMember()
	}
	return a.reservation != nil && a.reservation.grantedAt != nil
}

// JustReserved reports whether a reservation was granted since the last call. The object must then
// be read again, because another environment may have claimed it before it heard of the reservation.
func (l Locked) JustReserved() bool {
	granted := l.a.justGranted
	l.a.justGranted = false
	return granted
}

// ReviewReservation takes each copy of the object, and whether its verdict is to claim it.
// It lets go of a reservation that has done its job, or is for another object.
func (l Locked) ReviewReservation(uid types.UID, claim string, toClaim bool) {
	a := l.a
	r, view := a.reservation, a.fence.view
	if r == nil {
		return
	}
	r.wanted = toClaim && claim == r.claim && r.epoch == view.Epoch(a.partition)
	if (claim != "" && claim == view.Claim()) || r.key != format.KeyOf(uid) || (!r.wanted && !a.fence.isBusy(a)) {
		a.reservation = nil
	} else if claim != r.claim {
		r.grantedAt = nil
	}
}

// AllowsClaim reports whether the instance may work on an object that has this claim.
func (l Locked) AllowsClaim(claim string) bool {
	a := l.a
	return claim == a.fence.view.Claim() || (a.reservation != nil && claim == a.reservation.claim)
}

func (s *State) isBusy(a *Access) bool {
	_, busy := s.busy[a.partition][a]
	return busy
}

// UpdateReservations grants those that are due, drops those that are over, and returns
// the rest as the next renewal is to list them.
//
// noticeForOthers says for how long other environments can work without having heard of a
// reservation, and whether all of them honour one.
func (s *State) UpdateReservations(hold *liveness.Hold, noticeForOthers func(lease.Instant) (time.Duration, bool), now lease.Instant) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.reservations) == 0 {
		return ""
	}
	s.reservations = slices.DeleteFunc(s.reservations, func(r *reservation) bool {
		a := r.access
		// Nothing reviews the reservation of a deleted object, so one that goes unused must run out.
		unused := !r.wanted || r.epoch != s.view.Epoch(a.partition) || (r.grantedAt != nil && now.AtLeast(*r.grantedAt) >= UnusedFor*s.duration)
		if a.reservation == r && unused && !s.isBusy(a) {
			a.reservation = nil
		}
		return a.reservation != r
	})
	sent, _, heard := hold.Progress()
	notice, honoured := noticeForOthers(now)
	keys := make([]string, len(s.reservations))
	for i, r := range s.reservations {
		keys[i] = string(r.key[:])
		if r.firstRenewal == 0 {
			r.firstRenewal = sent + 1
		}
		if r.heardAt == nil && heard >= r.firstRenewal {
			r.heardAt = new(now)
		}
		switch {
		case r.grantedAt != nil && !honoured:
			r.grantedAt = nil
			r.access.wake()
		case r.grantedAt == nil && honoured && r.wanted && r.heardAt != nil && now.AtLeast(*r.heardAt) >= notice:
			r.grantedAt, r.access.justGranted = new(now), true
			r.access.wake()
		}
	}
	return strings.Join(keys, " ")
}
