package decision

import (
	"time"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/roster"
	"envshard.dev/envshard/lease"
)

// A pausesView has the pauses in the Lease that hold now.
type pausesView struct {
	version string
	pauses  format.Pauses
}

func pausesInEffect(r *roster.Roster, now lease.Instant) pausesView {
	pauses, version, _ := r.Pauses() // An unreadable Lease pauses nothing, and the member reports it.
	return pausesView{version, pauses.At(time.Unix(0, int64(now.Wall)))}
}

// equal can go by the count, because the pauses of one version only ever run out in one order.
func (v pausesView) equal(other pausesView) bool {
	return v.version == other.version && len(v.pauses) == len(other.pauses)
}

// Paused reports whether a namespace, or the whole operator, is paused.
func (v *View) Paused(namespace string) bool {
	for i := range v.pauses.pauses {
		if v.pauses.pauses[i].Covers(namespace) {
			return true
		}
	}
	return false
}

// PausesVersion returns the version of the Lease of pauses by which the view goes.
func (v *View) PausesVersion() string { return v.pauses.version }
