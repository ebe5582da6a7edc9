package war

import (
	"maps"
	"slices"
	"time"

	"envshard.dev/envshard/internal/telemetry/fields"
)

const (
	// Quiet is how long evidence lasts, and so how long after the last undoing a war ends.
	Quiet = 30 * time.Second

	// A write is first seen to change a field, then seen to change it back this often.
	strikesForWar = 2
	// A look can only be compared with the one before it, so looks come in runs.
	looksPerRun = 4
	runEvery    = 5 * time.Second

	maxMarks  = 32
	maxFields = 16
)

// A history is what is remembered of our writes to one object. Its methods do no I/O.
type history struct {
	owner     Owner
	version   string // the resourceVersion in the last reply
	lastWrite time.Time

	// marks has a hash of each field and value lately written, newest last.
	marks []uint64
	// repeats counts the writes that had one of them in common with an earlier write.
	repeats int

	looksLeft int
	runBegan  time.Time

	// changed has the fields that a look showed us changing.
	// Invariant: no write of ours has since given one another value.
	changed map[fields.Path]*change

	created    bool // we created the object, and have not deleted it
	recreation change

	war *ongoing
}

type change struct {
	value   uint64 // what we left there
	strikes int
	struck  time.Time
	rival   string
}

func (c *change) strike(now time.Time) (war bool) {
	if now.Sub(c.struck) > Quiet {
		c.strikes = 0
	}
	c.strikes++
	c.struck = now
	return c.strikes >= strikesForWar
}

// expire drops evidence that is too old to count.
func (h *history) expire(now time.Time) {
	if now.Sub(h.lastWrite) > Quiet {
		h.marks, h.repeats, h.looksLeft, h.changed, h.created = nil, 0, 0, nil, false
	}
}

func (h *history) repeatedBy(marks []uint64) bool {
	return slices.ContainsFunc(marks, func(mark uint64) bool { return slices.Contains(h.marks, mark) })
}

func (h *history) remember(marks []uint64) {
	if h.repeatedBy(marks) {
		h.repeats++
	}
	h.marks = slices.DeleteFunc(h.marks, func(mark uint64) bool { return slices.Contains(marks, mark) })
	h.marks = append(h.marks, marks...)
	if extra := len(h.marks) - maxMarks; extra > 0 {
		h.marks = slices.Delete(h.marks, 0, extra)
	}
}

// unseen accounts for a write whose effect is unknown.
func (h *history) unseen(touches func(fields.Path) bool) {
	for path, c := range h.changed {
		if touches(path) {
			c.value = unknown
		}
	}
}

// unknown is neither a hash, which is odd, nor the 0 of an absent field.
const unknown = 2

// compare accounts for a write that took the object from before to after. A field
// was undone if the write put back what our last write had left there. It
// returns the first field that this has happened to often enough.
func (h *history) compare(now time.Time, before, after fields.Object, w Write) (contested fields.Path, rival string, war bool) {
	moved := slices.DeleteFunc(fields.Changed(before, after), func(path fields.Path) bool { return !w.touches(path) })
	slices.Sort(moved)

	for _, path := range moved {
		c := h.changed[path]
		if c == nil || c.value != after.Values[path] {
			continue
		}
		if manager := before.Manager(path, w.Manager); manager != "" {
			c.rival = manager
		}
		if h.war == nil {
			h.looksLeft = looksPerRun
		}
		if c.strike(now) && !war {
			contested, rival, war = path, c.rival, true
		}
	}

	// Fields that nobody disputes make room for those that have just changed.
	if len(h.changed)+len(moved) > maxFields {
		maps.DeleteFunc(h.changed, func(_ fields.Path, c *change) bool { return now.Sub(c.struck) > Quiet })
	}
	if h.changed == nil {
		h.changed = map[fields.Path]*change{}
	}
	for _, path := range moved {
		if h.changed[path] == nil && len(h.changed) < maxFields {
			h.changed[path] = &change{}
		}
	}
	for path, c := range h.changed {
		if w.touches(path) {
			c.value = after.Values[path]
		}
	}
	return contested, rival, war
}
