package member

import (
	"time"

	"envshard.dev/envshard/internal/protocol/crash"
	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/fence"
	"envshard.dev/envshard/internal/protocol/liveness"
	"envshard.dev/envshard/internal/protocol/roster"
	"envshard.dev/envshard/lease"
)

// maxOutlived is how many lost Leases an instance lists as having been no crash. Later ones count as
// crashes, or a build that keeps starving its own renewals would never be rolled back.
const maxOutlived = 3

// A joiner takes the member into its environment, and out of it.
type joiner struct {
	*self
	outbox   *outbox
	views    *decision.Builder
	fence    *fence.State
	crashes  *crash.Detector
	observer *observer

	// released says that the server has accepted the release of the member's Lease.
	released bool
	// outlived has the identities whose Leases were taken from the member while it worked.
	outlived []string
	// clash is why the member must not work beside the others, or "": see placementClash.
	clash string
}

func newJoiner(s *self, out *outbox, views *decision.Builder, f *fence.State, crashes *crash.Detector, o *observer) *joiner {
	return &joiner{self: s, outbox: out, views: views, fence: f, crashes: crashes, observer: o}
}

// updatePhase moves the member from phase to phase.
func (j *joiner) updatePhase(now lease.Instant) {
	if j.phase != outside && j.phase != left && j.lostLease(now) {
		if j.hold.Drop(); j.released {
			j.fence.Engage(false)
		} else if j.phase != joining && len(j.outlived) < maxOutlived {
			j.outlived = append(j.outlived, j.id)
		}
		j.setID("")
		j.created, j.released, j.outbox.failure = false, false, nil
		j.observer.startOver()
		j.enter(outside, now)
		if j.config.Keeper {
			// Loans name the keeper's identity. Under a new one they would all be void,
			// so a keeper does not rejoin.
			j.enter(left, now)
		}
	}
	unwanted := j.leave.Load() || j.standBy.Load()
	j.clash = j.placementClash(now)
	switch {
	case j.phase == outside && j.leave.Load():
		j.enter(left, now)
	case j.phase == outside && !unwanted:
		j.setID(j.config.NewToken())
		j.fence.NameInNote(j.leaseName)
		j.enter(joining, now)
	case j.phase == joining && unwanted, j.phase == working && (unwanted || j.clash != "" || j.mustStartOver(now)):
		j.enter(leaving, now)
	case j.phase == joining && j.valid(now) && j.clash == "" && j.ownInstance() != nil && !j.observer.standsAside(now) && now.AtLeast(j.since) >= j.announceDelay(now):
		j.enter(working, now)
		j.fence.Engage(true)
	}
}

// mustStartOver reports whether a working member is to leave, and to join again under a
// new identity: because a peer can do better, or because peers take it for dead.
func (j *joiner) mustStartOver(now lease.Instant) bool {
	return (j.observer.impairedFor >= giveWayAfter && j.observer.standsAside(now)) || j.crashes.Reported(j.leaseName) != nil
}

// lostLease reports whether the member's Lease was released, revoked or deleted.
func (j *joiner) lostLease(now lease.Instant) bool {
	own := j.observer.latestOwn()
	if own == nil {
		// One that leaves before its Lease exists has nothing to release.
		return j.created || j.released || (j.phase == leaving && !j.outbox.awaits(j.leaseName))
	}
	record, exists := own.Record()
	if !j.created {
		j.created, j.uid = true, record.UID
	}
	return j.released || !exists || record.UID != j.uid || record.Holder != j.id || own.State(now) == liveness.Free
}

// announceDelay returns how long the member stays Joining. An environment that
// keeps coming and going, such as a laptop on a bad network, would take its
// objects back and lose them each time. So after its second takeover in a row it
// waits half a duration, and twice as long after each further one, up to four
// durations.
func (j *joiner) announceDelay(now lease.Instant) time.Duration {
	e := j.environment
	if j.config.Keeper || e.Data.Term != "" || e.Data.Takeovers < 2 || e.Presence(now) != roster.Absent {
		return 0
	}
	return j.config.LeaseDuration / 2 << min(e.Data.Takeovers-2, 3)
}
