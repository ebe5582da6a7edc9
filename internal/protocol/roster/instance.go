package roster

import (
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/liveness"
	"envshard.dev/envshard/lease"
)

// An InstanceLease is an instance's Lease.
type InstanceLease struct {
	ID string
	liveness.Sighting
	// Data is zero if the Lease is unreadable or was never seen.
	Data       format.InstanceRecord
	Unreadable error
	// Borrows matches record.LoanScopes. It is nil if there are none.
	Borrows *ScopeMatcher
	// LastRenewedAt is when its Lease was last seen to change while it was held.
	LastRenewedAt lease.Instant
	Notes
}

// Notes are what a member has concluded about a peer. The roster does not read them. It keeps
// them so that they go when the peer's Lease does.
type Notes struct {
	// JoinedAt is when the member saw the peer join. It is nil if it did not, and after a crash.
	JoinedAt *lease.Instant
	// LackingSince is nil unless the leader sees that the peer runs fewer controllers than another.
	LackingSince *lease.Instant
	// NextBatch is the number of the first batch of the peer's requests that the member has yet to read.
	NextBatch uint64
	// CrashNote is the peer's crash note. It is nil unless its container is reported to have ended.
	CrashNote *format.CrashNote
	// DiedAfter is the last renewal from before that report.
	DiedAfter uint64
	// Survived says that the report was false.
	Survived bool
}

// Acknowledged returns what the instance has said of the tables of a term.
func (i *InstanceLease) Acknowledged(term string) format.Acknowledgement {
	if i.Data.Term != term {
		return format.Acknowledgement{}
	}
	return i.Data.Acknowledgement
}

// AtWork reports whether the instance may be reconciling.
func (i *InstanceLease) AtWork(now lease.Instant) bool {
	state := i.State(now)
	return (i.Data.Role == format.Working || i.Data.Role == format.Leaving) && (state == liveness.Live || state == liveness.Vanished)
}

// Keeps reports whether the instance is a live keeper.
func (i *InstanceLease) Keeps(now lease.Instant) bool {
	return i.Data.Role == format.Keeping && i.State(now) == liveness.Live
}
