// Package workmeter counts what an instance's reconciles do, for "envshard top" and
// "envshard canary". It is the one place where a reconcile is timed: how busy workers are, and
// which reconciles hang, come from here too. It does no I/O and reads no clock: a time is a monotonic reading.
package workmeter

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"envshard.dev/envshard/controller/internal/engine"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/lease"
)

const (
	// SamplesPerLease is how often [Meter.Sample] is to be called in a lease duration.
	SamplesPerLease = 4
	// listed is how many objects a list in a Lease has.
	listed = 5
	// When maxObjects have been reconciled in one sample, all but the busiest keptObjects are dropped.
	maxObjects, keptObjects = 1024, 64
	// longestBackoff is a little over controller-runtime's.
	longestBackoff = 20 * time.Minute
)

// An Object names what was reconciled or written.
type Object struct{ APIVersion, Kind, Namespace, Name string }

func (o Object) with(c format.Counts) format.ObjectCounts {
	// A controller's key can be any text, and the Lease must stay small.
	cut := func(text string) string { return text[:min(len(text), 253)] }
	return format.ObjectCounts{APIVersion: o.APIVersion, Kind: o.Kind, Namespace: cut(o.Namespace), Name: cut(o.Name), Counts: c}
}

func (o Object) compare(other Object) int {
	return cmp.Or(cmp.Compare(o.Kind, other.Kind), cmp.Compare(o.Namespace, other.Namespace), cmp.Compare(o.Name, other.Name))
}

// A Meter is safe for concurrent use. Its zero value works, and begins at the time 0.
type Meter struct {
	mu    sync.Mutex
	total format.Counts
	// objects has what has happened since the last sample.
	objects table
	running map[*Run]struct{}
	// samples are the latest, with the oldest first.
	samples   [SamplesPerLease]sample
	streaks   map[Task]streak
	conflicts map[Object]conflicts
}

type sample struct {
	total   format.Counts
	busiest []row
}

type row struct {
	Object
	took time.Duration
	// trigger is that of its latest reconcile.
	trigger format.Trigger
	format.Counts
}

type table map[Object]*row

// row never returns nil.
func (t *table) row(o Object) *row {
	if r := (*t)[o]; r != nil {
		return r
	}
	if *t == nil || len(*t) >= maxObjects {
		kept := t.busiest(keptObjects)
		*t = table{}
		for i := range kept {
			(*t)[kept[i].Object] = &kept[i]
		}
	}
	r := &row{Object: o}
	(*t)[o] = r
	return r
}

func (t table) busiest(n int) (rows []row) {
	sorted := slices.SortedFunc(maps.Values(t), func(a, b *row) int { return cmp.Compare(b.took, a.took) })
	for _, r := range sorted[:min(n, len(sorted))] {
		rows = append(rows, *r)
	}
	return rows
}

func (m *Meter) add(o Object, c format.Counts) *row {
	r := m.objects.row(o)
	m.total, r.Counts = m.total.Plus(c), r.Plus(c)
	return r
}

// A Run is one reconcile.
type Run struct {
	Task
	UID     types.UID
	Trigger format.Trigger
	// Workers, unless it is nil, are those of the reconcile's controller. The meter's lock guards them.
	Workers *engine.Workers
	// Uncounted says that the reconcile is only timed, so that it shows if it hangs. It adds to no figure.
	Uncounted bool
	// Began is set by [Meter.Begin].
	Began time.Duration
	// booked is the moment up to which its time has been counted.
	booked time.Duration
}

// Begin notes a reconcile, so that one which hangs shows too. [Meter.End] must follow.
func (m *Meter) Begin(run *Run, now time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.running == nil {
		m.running = map[*Run]struct{}{}
	}
	m.running[run], run.Began, run.booked = struct{}{}, now, now
	if run.Workers != nil {
		run.Workers.Begin(lease.Instant{Monotonic: now})
	}
}

// SampleWorkers is [engine.Workers.Sample], for workers that the meter's reconciles name.
func (m *Meter) SampleWorkers(workers *engine.Workers, waiting bool, leaseDuration, now time.Duration) (utilization float64, stuck bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return workers.Sample(waiting, leaseDuration, lease.Instant{Monotonic: now})
}

// Running returns the reconciles that have begun and not ended.
func (m *Meter) Running() (runs []Run) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for run := range m.running {
		runs = append(runs, *run)
	}
	return runs
}

func (m *Meter) book(run *Run, c format.Counts, now time.Duration) {
	r := m.add(run.Object, c)
	now = max(now, run.booked)
	r.took, r.trigger, run.booked = r.took+now-run.booked, run.Trigger, now
}

// Sample returns all but the fields that the meter cannot know: Objects, Queue and Wars.
func (m *Meter) Sample(leaseDuration, now time.Duration) *format.Work {
	m.mu.Lock()
	defer m.mu.Unlock()
	for run := range m.running {
		if !run.Uncounted {
			m.book(run, format.Counts{}, now)
		}
	}
	m.total.Milliseconds = now.Milliseconds()
	work := &format.Work{Total: m.total, Recent: m.total.Minus(m.samples[0].total), Failing: m.countFailing(leaseDuration/SamplesPerLease, now)}
	work.Conflicted, work.MoreConflicted = m.conflicted(leaseDuration, now)

	copy(m.samples[:], m.samples[1:])
	m.samples[len(m.samples)-1], m.objects = sample{m.total, m.objects.busiest(keptObjects)}, nil
	var recent table
	for _, s := range m.samples {
		for _, part := range s.busiest {
			r := recent.row(part.Object)
			r.Counts, r.took, r.trigger = r.Plus(part.Counts), r.took+part.took, cmp.Or(part.trigger, r.trigger)
		}
	}
	for _, r := range recent.busiest(listed) {
		r.Milliseconds = r.took.Milliseconds()
		counts := r.with(r.Counts)
		counts.Trigger = r.trigger
		work.Busiest = append(work.Busiest, counts)
	}
	return work
}
