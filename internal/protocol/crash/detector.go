package crash

import (
	"slices"
	"sync"
	"time"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/liveness"
	"envshard.dev/envshard/internal/protocol/roster"
	"envshard.dev/envshard/lease"
)

// maxNotes bounds the crash notes that are kept for instances whose Lease is yet to be seen.
const maxNotes = 256

// A Detector learns of the crashes in one environment, from the notes that they leave.
// [Detector.Observe] and [Detector.Reported] are safe from any goroutine.
type Detector struct {
	roster        *roster.Roster
	environment   string
	leaseDuration time.Duration
	loop          crashLoopDelay

	mu sync.Mutex
	// notes are those that Observe has been given. An entry never changes.
	notes []format.CrashNote
}

// NewDetector returns a Detector that writes what it finds into the [roster.Notes] of the roster's instances.
func NewDetector(r *roster.Roster, environment string, leaseDuration time.Duration) *Detector {
	return &Detector{roster: r, environment: environment, leaseDuration: leaseDuration}
}

// Observe takes the termination message of a container that has ended, and reports whether
// that is a crash note of the environment which it did not have.
func (d *Detector) Observe(message string) (news bool) {
	note, ok := format.ReadCrashNote(message)
	name, _, ours := d.roster.SplitName(note.LeaseName)
	if !ok || !ours || name != d.environment {
		return false
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if slices.ContainsFunc(d.notes, func(other format.CrashNote) bool { return other.LeaseName == note.LeaseName }) {
		return false
	}
	d.notes = append(slices.Clip(d.notes[max(0, len(d.notes)-maxNotes):]), note)
	return true
}

// Reported returns the crash note for the instance of a Lease, or nil.
func (d *Detector) Reported(leaseName string) *format.CrashNote {
	d.mu.Lock()
	defer d.mu.Unlock()
	if at := slices.IndexFunc(d.notes, func(note format.CrashNote) bool { return note.LeaseName == leaseName }); at >= 0 {
		return &d.notes[at]
	}
	return nil
}

// outlivesProof reports whether an instance that was reported dead is alive after all. One
// renewal may have been on its way when it died, but not two. It must also have seen the
// present table, and with that what its peers have done about the report.
func outlivesProof(i *roster.InstanceLease, e *roster.EnvironmentLease) bool {
	ack := i.Acknowledged(e.Data.Term)
	return i.Data.Renewal >= i.DiedAfter+2 && max(ack.Applied, ack.Seen) >= e.Data.Table.Sequence
}

// Update matches the notes with the peers of the instance self, and times their lives.
func (d *Detector) Update(self string, now lease.Instant) {
	e := d.roster.Ensure(d.environment)
	for _, i := range e.Instances {
		record, _ := i.Record()
		switch {
		case i.ID == self, i.Survived:
		case i.CrashNote == nil:
			i.CrashNote, i.DiedAfter = d.Reported(record.Name), i.Data.Renewal
		case outlivesProof(i, e):
			i.CrashNote, i.Survived = nil, true
		}
		switch state := i.State(now); {
		case i.JoinedAt == nil && i.Data.Role == format.Joining:
			i.JoinedAt = new(now)
		case i.JoinedAt != nil && i.Data.Role == format.Working && (i.CrashNote != nil || state == liveness.Free):
			// This is a crash: an instance that stops in order changes its role before it releases its Lease.
			d.loop.crashed(i.LastRenewedAt.AtLeast(*i.JoinedAt), d.leaseDuration, now)
			i.JoinedAt = nil
		}
	}
}

// AwaitsDeadLeader reports whether an instance has died in the middle of what may have
// been a leader's work, and has a Lease that is yet to run out.
func AwaitsDeadLeader(e *roster.EnvironmentLease, now lease.Instant) bool {
	return slices.ContainsFunc(e.Instances, func(i *roster.InstanceLease) bool {
		return i.CrashNote != nil && i.CrashNote.LeaderBusy && i.State(now) != liveness.Free
	})
}
