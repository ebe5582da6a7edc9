package history

import (
	"time"
)

// A History is everything that is known of one operator's life.
type History struct {
	// Margin is how long a write may be on its way and still count as prompt.
	Margin time.Duration
	// Runs are in the order in which their beginnings were logged.
	Runs []*Run
	// Writes are the processes' writes that the API server accepted. One that
	// was under way when the server was killed may be missing.
	Writes []Write
	// Claims has the claim that each version of an object had, as far as the audit
	// log shows. A run cannot tell, because the library hides the claim from it.
	Claims map[uint64]string
	// Demands and Silences are what the test expects of times without a fault.
	Demands  []Demand
	Silences []Span
	// Gone names the objects that no longer exist.
	Gone []string

	runs      map[string]*Run
	byObject  map[string][]*Run
	processes map[string]*process
}

// A Span is a stretch of time.
type Span struct{ From, To time.Time }

func (s Span) has(t time.Time) bool { return !t.Before(s.From) && !t.After(s.To) }

// A Run is one reconcile or, if it saw its object terminating, one cleanup.
// The time of what has not happened is zero.
type Run struct {
	ID, Process string
	Saw         Copy

	Began, Cancelled, Writing, Wrote, Ended time.Time
	// WriteError is what its client said, and Error what the run returned.
	WriteError, Error string
}

// A Write is a request that changed an object, or could have.
type Write struct {
	Process string
	// Run is empty for the library's own patches.
	Run string
	// Span is from when the server received it until it answered.
	Span
	// TouchesFinalizer says that it adds or removes a finalizer.
	TouchesFinalizer bool
	// Result is the object in the answer.
	Result Copy
}

// A Demand says that a run must begin on an object within a span, and see at
// least the given change.
type Demand struct {
	Object string
	Want   int
	// Cleanup asks for a cleanup in place of a reconcile.
	Cleanup bool
	Span
}

type process struct {
	environment string
	// freezes has a zero To while the process is frozen.
	freezes []Span
	exited  time.Time
}

// Add takes the next event of the log.
func (h *History) Add(e Event) {
	if h.runs == nil {
		h.runs, h.byObject, h.processes = map[string]*Run{}, map[string][]*Run{}, map[string]*process{}
	}
	p, r := h.processes[e.Process], h.runs[e.Run]
	switch e.Kind {
	case Started:
		h.processes[e.Process] = &process{environment: e.Environment}
	case Frozen:
		p.freezes = append(p.freezes, Span{From: e.At})
	case Thawed:
		p.freezes[len(p.freezes)-1].To = e.At
	case Exited:
		p.exited = e.At
	case Began:
		r = &Run{ID: e.Run, Process: e.Process, Saw: e.Saw, Began: e.At}
		h.Runs, h.runs[e.Run] = append(h.Runs, r), r
		h.byObject[e.Saw.Name] = append(h.byObject[e.Saw.Name], r)
	case Cancelled:
		r.Cancelled = e.At
	case Writing:
		r.Writing = e.At
	case Wrote:
		r.Wrote, r.WriteError = e.At, e.Error
	case Ended:
		r.Ended, r.Error = e.At, e.Error
	}
}

// Answer returns the first run that answers a demand, in time or not, or nil.
func (h *History) Answer(d Demand) *Run {
	for _, r := range h.byObject[d.Object] {
		if r.Began.After(d.From) && r.Saw.Want >= d.Want && r.Saw.Terminating == d.Cleanup {
			return r
		}
	}
	return nil
}

// Latest returns the last run to begin on an object, or nil.
func (h *History) Latest(object string) *Run {
	if runs := h.byObject[object]; len(runs) > 0 {
		return runs[len(runs)-1]
	}
	return nil
}
