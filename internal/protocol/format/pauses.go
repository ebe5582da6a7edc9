package format

import (
	"encoding/json"
	"slices"
	"time"
)

// Several people's pauses are kept apart. Those of namespaces and of the whole operator are in
// a Lease that instances only read, so one write covers any number of objects, also later ones.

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
		if !p.IsQuarantine() && (ps[top].IsQuarantine() || p.outlasts(ps[top])) {
			top = i
		}
	}
	data, _ := json.Marshal(storedPauses{ps[top], slices.Delete(slices.Clone(ps), top, top+1)}) // Only a time beyond the year 9999 could fail.
	return string(data)
}

// IsQuarantine reports whether the pause is for an object that crashes its owner.
func (p Pause) IsQuarantine() bool { return p.Quarantine != Quarantine{} }

func (p Pause) outlasts(other Pause) bool {
	return !other.Until.IsZero() && (p.Until.IsZero() || p.Until.After(other.Until))
}

// Over reports whether the pause has run out.
func (p Pause) Over(now time.Time) bool { return !p.Until.IsZero() && !now.Before(p.Until) }

// At returns the pauses that have not run out by some time.
func (ps Pauses) At(now time.Time) Pauses {
	over := func(p Pause) bool { return p.Over(now) }
	if !slices.ContainsFunc(ps, over) {
		return ps
	}
	return slices.DeleteFunc(slices.Clone(ps), over)
}

// With adds a pause. It can extend one that the same user gave for the same reason, but it
// shortens none: several people may share a user, as they do an admin's kubeconfig.
func (ps Pauses) With(added Pause) Pauses {
	at := slices.IndexFunc(ps, func(p Pause) bool {
		return p.By == added.By && p.Reason == added.Reason && p.Namespace == added.Namespace && !p.IsQuarantine()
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

// A PausesRecord is the data of the Lease.
type PausesRecord struct {
	Format int    `json:"format"`
	Pauses Pauses `json:"pauses"`
}

func (r PausesRecord) formatVersion() int { return r.Format }
func (r PausesRecord) Validate() error    { return nil }

// Covers reports whether a pause in the Lease is for the objects of a namespace, which is
// empty for those that have none.
func (p Pause) Covers(namespace string) bool { return p.Namespace == "" || p.Namespace == namespace }
