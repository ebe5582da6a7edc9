package roster

import (
	"fmt"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/lease"
)

// leasedPauses is what a [Roster] knows of that Lease. It is zero while there is none.
type leasedPauses struct {
	lease      lease.Record
	pauses     format.Pauses
	unreadable error
}

// applyPauses notes a version of the Lease, if the record is of that one.
func (r *Roster) applyPauses(record lease.Record, deleted bool) {
	if record.Name != format.PausesLeaseName(r.operator) {
		return
	}
	if r.pauses = (leasedPauses{}); !deleted {
		decoded, err := format.Decode[format.PausesRecord](record.Data)
		r.pauses = leasedPauses{record, decoded.Pauses, err}
	}
}

// Pauses returns those of namespaces and of the whole operator, also any that have run out,
// and the version of their Lease. An instance that has heard of it says so in [Instance.PausesHeard].
func (r *Roster) Pauses() (_ format.Pauses, version string, _ error) {
	if err := r.pauses.unreadable; err != nil {
		return nil, r.pauses.lease.Version, fmt.Errorf("cannot read the Lease %s: %w", r.pauses.lease.Name, err)
	}
	return r.pauses.pauses, r.pauses.lease.Version, nil
}

// SetPauses returns the write that replaces what [Roster.Pauses] returns.
func (r *Roster) SetPauses(pauses format.Pauses) lease.Request {
	next := r.pauses.lease
	next.Name, next.Data = format.PausesLeaseName(r.operator), format.Encode(format.PausesRecord{Format: format.Version, Pauses: pauses})
	return lease.Request{Record: next}
}
