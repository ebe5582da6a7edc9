package sharding

import (
	"slices"
	"strings"
	"time"

	"envshard.dev/envshard/lease"
)

// maxReservations bounds an instance's Lease, in which each takes 13 bytes.
const maxReservations = 4096

// A reservation keeps other environments from an object that cannot be claimed. It is the
// object's key, in the instance's Lease. No environment claims or reconciles an object that
// another has reserved, and the reservation stays until the work on the object has ended.
//
// An instance that is valid knows the Leases as they were a lease duration ago. So a
// reservation is granted once it has been stored for that long, or at once if no other
// environment has an instance. The custody then reads the object again, and finds any
// claim that was made in ignorance of it. The gate's lock guards a reservation.
type reservation struct {
	custody *Custody
	key     objectKey
	tenure  uint32
	// claim is the void one that the object has, if any. Another one ends the work at once.
	claim string
	// wanted is false while the object's verdict is not to claim it.
	wanted bool
	// firstRenewal is the number of the first that lists it. It is zero until the member's next step.
	firstRenewal uint64
	// heardAt is when the roster showed it, or nil. grantedAt is nil unless it is granted.
	heardAt, grantedAt *lease.Instant
}

// reserve asks for a reservation, and reports whether it is granted. If not, the custody is woken when it is.
func (c *Custody) reserve(o Object) bool {
	if g := c.gate; c.reservation == nil && len(g.reservations) < maxReservations {
		c.reservation = &reservation{custody: c, key: keyOf(o.Meta.GetUID()), tenure: g.view.tenures[c.partition], claim: o.annotation(o.Keys.Claim), wanted: true}
		g.reservations = append(g.reservations, c.reservation)
		g.wakeMember()
	}
	return c.reservation != nil && c.reservation.grantedAt != nil
}

// updateReservation lets go of one that has done its job, or is for another object.
func (c *Custody) updateReservation(v Verdict, o Object) {
	r, view := c.reservation, c.gate.view
	if r == nil {
		return
	}
	claim := o.annotation(o.Keys.Claim)
	r.wanted = v.Action == Claim && claim == r.claim && r.tenure == view.tenures[c.partition]
	if (claim != "" && claim == view.claim) || r.key != keyOf(o.Meta.GetUID()) || (!r.wanted && !c.gate.isBusy(c)) {
		c.reservation = nil
	} else if claim != r.claim {
		r.grantedAt = nil
	}
}

// holdsUnder reports whether the custody may work on an object that has this claim.
func (c *Custody) holdsUnder(claim string) bool {
	return claim == c.gate.view.claim || (c.reservation != nil && claim == c.reservation.claim)
}

func (g *gate) isBusy(c *Custody) bool {
	_, busy := g.busy[c.partition][c]
	return busy
}

// updateReservations grants those that are due, drops those that are over, and returns
// the rest as the next renewal is to list them.
func (m *Member) updateReservations(now lease.Instant) string {
	g := m.gate
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.reservations) == 0 {
		return ""
	}
	g.reservations = slices.DeleteFunc(g.reservations, func(r *reservation) bool {
		c := r.custody
		// Nobody asks the custody of a deleted object again, so one that goes unused runs out.
		unused := !r.wanted || r.tenure != g.view.tenures[c.partition] || (r.grantedAt != nil && now.AtLeast(*r.grantedAt) >= maxRetryWait*g.duration)
		if c.reservation == r && unused && !g.isBusy(c) {
			c.reservation = nil
		}
		return c.reservation != r
	})
	sent, _, heard := m.hold.Progress()
	notice, honoured := m.noticeForOthers(now)
	keys := make([]string, len(g.reservations))
	for i, r := range g.reservations {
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
			r.custody.wake()
		case r.grantedAt == nil && honoured && r.wanted && r.heardAt != nil && now.AtLeast(*r.heardAt) >= notice:
			r.grantedAt, r.custody.fresh = new(now), false
			r.custody.wake()
		}
	}
	return strings.Join(keys, " ")
}

// noticeForOthers returns how long the instances of other environments can work without
// having heard of a reservation, and whether their releases all know what one is.
func (m *Member) noticeForOthers(now lease.Instant) (notice time.Duration, honoured bool) {
	for _, e := range m.roster.environments {
		for _, i := range e.instances {
			if e.name == m.config.Environment || i.record.Role == Keeping || i.State(now) == lease.Free {
				continue
			}
			if !slices.Contains(i.record.Can, reserving) {
				return 0, false
			}
			record, _ := i.Record()
			notice = max(notice, record.Duration)
		}
	}
	return notice, true
}

// reserved returns the keys that the environment's instances have reserved.
func (e *environment) reserved(now lease.Instant) (keys string) {
	for _, i := range e.instances {
		if i.record.Reserved != "" && i.State(now) != lease.Free {
			keys += " " + i.record.Reserved
		}
	}
	return keys
}

// reserves reports whether an environment has reserved an object.
func (e *environmentView) reserves(o Object) bool {
	if e.reserved == "" {
		return false
	}
	key := keyOf(o.Meta.GetUID())
	return strings.Contains(e.reserved, string(key[:]))
}

// otherReserver returns another environment that has reserved an object, or nil.
func (v *View) otherReserver(o Object) *environmentView {
	for i := range v.environments {
		if e := &v.environments[i]; e.reserves(o) && e.name != v.self {
			return e
		}
	}
	return nil
}

// Reserved reports whether the view's own environment works on an object whose claim the API server refuses.
func (v *View) Reserved(o Object) bool {
	own := v.environment(v.self)
	return own.reserves(o)
}
