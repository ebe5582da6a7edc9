package history

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// A Violation is a broken guarantee.
type Violation struct {
	Guarantee, Object, What string
}

func (v Violation) String() string { return fmt.Sprintf("%s, %s: %s", v.Guarantee, v.Object, v.What) }

// Check returns the violations of G1 to G5.
func (h *History) Check() []Violation {
	var found []Violation
	for _, holds := range h.holds() {
		found = slices.Concat(found, h.oneOwner(holds), freshStart(holds))
	}
	found = slices.Concat(found, h.noWar(), h.noMissedCleanup(), h.noOrphans())
	slices.SortStableFunc(found, func(a, b Violation) int { return strings.Compare(a.Guarantee, b.Guarantee) })
	return found
}

// oneOwner is G1.
func (h *History) oneOwner(holds []hold) (found []Violation) {
	for i, first := range holds {
		if claim, known := h.Claims[first.Saw.Version]; known && !h.claimedBy(first.Process, claim) {
			found = append(found, Violation{"G1", first.Saw.Name, fmt.Sprintf("%s ran under the claim %q", first, claim)})
		}
		for _, second := range holds[i+1:] {
			if second.Began.After(first.until) {
				break
			}
			if second.Process != first.Process {
				found = append(found, Violation{"G1", first.Saw.Name, fmt.Sprintf("%s overlaps %s", first, second)})
				break
			}
		}
	}
	return found
}

func (h *History) claimedBy(process, claim string) bool {
	return strings.HasPrefix(claim, h.processes[process].environment+"/")
}

// noWar is G2.
func (h *History) noWar() (found []Violation) {
	for _, w := range h.Writes {
		if slices.ContainsFunc(h.Silences, func(s Span) bool { return s.has(w.From) }) {
			found = append(found, Violation{"G2", w.Result.Name, fmt.Sprintf("%s came when nothing had changed", w)})
		}
		if w.TouchesFinalizer && !h.claimedBy(w.Process, w.Result.Claim) {
			found = append(found, Violation{"G2", w.Result.Name, fmt.Sprintf("%s touched the finalizer under the claim %q", w, w.Result.Claim)})
		}
	}
	return found
}

// noMissedCleanup is G3.
func (h *History) noMissedCleanup() (found []Violation) {
	reconciled, cleaned := map[string]bool{}, map[string]time.Time{}
	for _, r := range h.Runs {
		switch name := r.Saw.Name; {
		case !r.Saw.Terminating:
			reconciled[name] = true
			if !r.Saw.Finalizer {
				found = append(found, Violation{"G3", name, fmt.Sprintf("%s ran without the finalizer", r)})
			}
		case !r.Ended.IsZero() && r.Error == "":
			cleaned[name] = earliest(cleaned[name], r.Ended)
		}
	}
	for _, w := range h.Writes {
		at, done := cleaned[w.Result.Name]
		// The answer to the write that removes an object still shows its finalizer.
		removes := w.TouchesFinalizer && (w.Result.Terminating || !w.Result.Finalizer)
		if removes && (!done || at.After(w.From)) {
			found = append(found, Violation{"G3", w.Result.Name, fmt.Sprintf("%s removed the finalizer before any cleanup had succeeded", w)})
		}
	}
	for _, name := range h.Gone {
		if _, done := cleaned[name]; reconciled[name] && !done {
			found = append(found, Violation{"G3", name, "it is gone, and was never cleaned up"})
		}
	}
	return found
}

// noOrphans is G4.
func (h *History) noOrphans() (found []Violation) {
	for _, d := range h.Demands {
		if r := h.Answer(d); r == nil || r.Began.After(d.To) {
			found = append(found, Violation{"G4", d.Object, fmt.Sprintf("nobody worked on it from %s to %s", clock(d.From), clock(d.To))})
		}
	}
	return found
}

// freshStart is G5.
func freshStart(holds []hold) (found []Violation) {
	for i, writer := range holds {
		if writer.write == nil || writer.late {
			continue
		}
		stale := slices.IndexFunc(holds[i+1:], func(next hold) bool {
			return next.Process != writer.Process && next.Saw.Version < writer.write.Result.Version
		})
		if stale >= 0 {
			found = append(found, Violation{"G5", writer.Saw.Name, fmt.Sprintf("%s had not seen %s", holds[i+1+stale], writer.write)})
		}
	}
	return found
}

func (r *Run) String() string {
	return fmt.Sprintf("run %s (from %s, on version %d)", r.ID, clock(r.Began), r.Saw.Version)
}

func (w Write) String() string {
	return fmt.Sprintf("the write by %s (at %s, version %d)", w.Process, clock(w.From), w.Result.Version)
}

func clock(t time.Time) string { return t.Format("15:04:05.000") }
