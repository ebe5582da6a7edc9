package sharding

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"envshard.dev/envshard/lease"
)

// This file keeps several people's pauses apart, and stores those of namespaces and of the
// whole operator. Those are in a Lease that instances only read, so one write covers any
// number of objects, and the ones that come later too.

// Pauses are those of one object, or those in the operator's Lease. Each holds by itself.
type Pauses []Pause

// storedPauses is an object's annotation. The pause at the top is the one that lasts longest,
// so a release that reads no further ends none too soon.
type storedPauses struct {
	Pause
	Others Pauses `json:"others,omitempty"`
}

// ParsePauses reads all the pauses in an object's annotation.
func ParsePauses(text string) Pauses {
	first, paused := ParsePause(text)
	if !paused {
		return nil
	}
	var stored storedPauses
	_ = json.Unmarshal([]byte(text), &stored) // Any other text is one pause.
	return append(Pauses{first}, stored.Others...)
}

// String returns the value of the annotation, which is empty for no pause.
func (ps Pauses) String() string {
	if len(ps) == 0 {
		return ""
	}
	// A quarantine holds in one environment only, so it goes below any person's pause.
	top := 0
	for i, p := range ps {
		if !p.isQuarantine() && (ps[top].isQuarantine() || p.outlasts(ps[top])) {
			top = i
		}
	}
	data, _ := json.Marshal(storedPauses{ps[top], slices.Delete(slices.Clone(ps), top, top+1)}) // Only a time beyond the year 9999 could fail.
	return string(data)
}

func (p Pause) isQuarantine() bool { return p.Quarantine != Quarantine{} }

func (p Pause) outlasts(other Pause) bool {
	return !other.Until.IsZero() && (p.Until.IsZero() || p.Until.After(other.Until))
}

func (p Pause) over(now time.Time) bool { return !p.Until.IsZero() && !now.Before(p.Until) }

// At returns the pauses that have not run out by some time.
func (ps Pauses) At(now time.Time) Pauses {
	over := func(p Pause) bool { return p.over(now) }
	if !slices.ContainsFunc(ps, over) {
		return ps
	}
	return slices.DeleteFunc(slices.Clone(ps), over)
}

// With adds a pause. It can extend one that the same user gave for the same reason, but it
// shortens none: several people may share a user, as they do an admin's kubeconfig.
func (ps Pauses) With(added Pause) Pauses {
	at := slices.IndexFunc(ps, func(p Pause) bool {
		return p.By == added.By && p.Reason == added.Reason && p.Namespace == added.Namespace && !p.isQuarantine()
	})
	next := slices.Clone(ps)
	if at < 0 {
		return append(next, added)
	}
	if added.outlasts(next[at]) {
		next[at].Until = added.Until
	}
	return next
}

// A pausesRecord is the data of the Lease.
type pausesRecord struct {
	Format int    `json:"format"`
	Pauses Pauses `json:"pauses"`
}

func (r pausesRecord) formatVersion() int { return r.Format }
func (r pausesRecord) validate() error    { return nil }

// pausesLease has more dots than an instance's Lease, so a release that does not know it passes it over.
func pausesLease(operator string) string { return operator + ".pauses.envshard.dev" }

// leasedPauses is what a [Roster] knows of that Lease. It is zero while there is none.
type leasedPauses struct {
	lease      lease.Record
	pauses     Pauses
	unreadable error
}

// applyPauses notes a version of the Lease, if the record is of that one.
func (r *Roster) applyPauses(record lease.Record, deleted bool) {
	if record.Name != pausesLease(r.operator) {
		return
	}
	if r.pauses = (leasedPauses{}); !deleted {
		decoded, err := decode[pausesRecord](record.Data)
		r.pauses = leasedPauses{record, decoded.Pauses, err}
	}
}

// Pauses returns those of namespaces and of the whole operator, also any that have run out,
// and the version of their Lease. An instance that has heard of it says so in [Instance.PausesHeard].
func (r *Roster) Pauses() (_ Pauses, version string, _ error) {
	if err := r.pauses.unreadable; err != nil {
		return nil, r.pauses.lease.Version, fmt.Errorf("cannot read the Lease %s: %w", r.pauses.lease.Name, err)
	}
	return r.pauses.pauses, r.pauses.lease.Version, nil
}

// SetPauses returns the write that replaces what [Roster.Pauses] returns.
func (r *Roster) SetPauses(pauses Pauses) lease.Request {
	next := r.pauses.lease
	next.Name, next.Data = pausesLease(r.operator), encode(pausesRecord{format, pauses})
	return lease.Request{Record: next}
}

// A pausesView has the pauses in the Lease that hold now.
type pausesView struct {
	version string
	pauses  Pauses
}

func (r *Roster) pausesInEffect(now lease.Instant) pausesView {
	return pausesView{r.pauses.lease.Version, r.pauses.pauses.At(time.Unix(0, int64(now.Wall)))}
}

// equal can go by the count, because the pauses of one version only ever run out in one order.
func (v pausesView) equal(other pausesView) bool {
	return v.version == other.version && len(v.pauses) == len(other.pauses)
}

// Covers reports whether a pause in the Lease is for the objects of a namespace, which is
// empty for those that have none.
func (p Pause) Covers(namespace string) bool { return p.Namespace == "" || p.Namespace == namespace }

// Paused reports whether a namespace, or the whole operator, is paused.
func (v *View) Paused(namespace string) bool {
	for i := range v.pauses.pauses {
		if v.pauses.pauses[i].Covers(namespace) {
			return true
		}
	}
	return false
}
