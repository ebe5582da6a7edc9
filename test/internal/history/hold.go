package history

import (
	"fmt"
	"slices"
	"time"
)

// wakeUp is how long after a thaw a run may be logged that was admitted before
// the freeze.
const wakeUp = time.Second

// A hold is the time for which a run had its object. This file is the whole of
// what the checker forgives, and each case is one that envshard does not promise:
//
//   - A run has let go once its context ends, or its process freezes or dies.
//   - But if a write of its lands, it had the object until it began that write.
//   - A write is late, and G5 does not cover it, if it was slow and its run was
//     interrupted or got no answer.
type hold struct {
	*Run
	until time.Time
	write *Write
	late  bool
}

func (h hold) String() string {
	if h.write != nil && h.until.Equal(h.Writing) {
		return fmt.Sprintf("%s, which landed a write that it began at %s,", h.Run, clock(h.until))
	}
	return fmt.Sprintf("%s until %s", h.Run, clock(h.until))
}

// holds returns each object's holds, in order.
func (h *History) holds() map[string][]hold {
	landed := map[string]*Write{}
	for i, w := range h.Writes {
		if w.Run != "" {
			landed[w.Run] = &h.Writes[i]
		}
	}
	byObject, now := map[string][]hold{}, time.Now()
	for _, r := range h.Runs {
		p := h.processes[r.Process]
		interrupted := earliest(r.Cancelled, p.exited, p.nextFreeze(r.Began))
		next := hold{Run: r, until: earliest(r.Ended, interrupted, now), write: landed[r.ID]}
		switch {
		case next.write != nil:
			if r.Writing.After(next.until) {
				next.until = r.Writing
			}
			answered := r.WriteError == "" && !r.Wrote.IsZero() && earliest(r.Wrote, interrupted).Equal(r.Wrote)
			next.late = !answered && next.write.To.Sub(r.Writing) > h.Margin
		case p.waking(r.Began):
			continue
		}
		byObject[r.Saw.Name] = append(byObject[r.Saw.Name], next)
	}
	for _, holds := range byObject {
		slices.SortStableFunc(holds, func(a, b hold) int { return a.Began.Compare(b.Began) })
	}
	return byObject
}

func (p *process) nextFreeze(after time.Time) time.Time {
	for _, freeze := range p.freezes {
		if freeze.From.After(after) {
			return freeze.From
		}
	}
	return time.Time{}
}

func (p *process) waking(at time.Time) bool {
	return slices.ContainsFunc(p.freezes, func(freeze Span) bool {
		return at.After(freeze.From) && (freeze.To.IsZero() || at.Before(freeze.To.Add(wakeUp)))
	})
}

// earliest ignores zero times.
func earliest(times ...time.Time) (first time.Time) {
	for _, t := range times {
		if first.IsZero() || (!t.IsZero() && t.Before(first)) {
			first = t
		}
	}
	return first
}
