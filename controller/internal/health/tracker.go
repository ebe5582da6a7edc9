// Package health follows which of an instance's objects are unwell, and tells people:
// in the instance's Lease, in Events and in a metric. Package unwell has the formats.
package health

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"envshard.dev/envshard/internal/unwell"
)

const (
	// named is how many objects a Lease names.
	named = 8
	// A reconcile hangs after hangLeases lease durations. A controller that has finished a
	// longer one gets twice that time, up to maxPatience, for as long as slownessMemory.
	hangLeases     = 2
	maxPatience    = 10 * time.Minute
	slownessMemory = 25 * time.Hour
	// maxName keeps a Lease small: a controller's key can be any text.
	maxName = 253
)

// A Task is one request of one controller.
type Task struct {
	Controller string
	types.NamespacedName
}

func taskOf(o unwell.Object) Task {
	return Task{o.Controller, types.NamespacedName{Namespace: o.Namespace, Name: o.Name}}
}

// A Failure is how a reconcile went wrong.
type Failure struct {
	// Object has no times and no count.
	unwell.Object
	Error string
	// Certain says that this one failure makes the object unwell. Most pass with the next try.
	Certain bool
	// Owned reports whether the instance still has the object. It is called with no lock held.
	Owned func() bool
}

// FailureOf returns the failure that an error means.
func FailureOf(o unwell.Object, err error, owned func() bool) Failure {
	f := Failure{Object: o, Error: Text(err), Owned: owned}
	if f.Reason = unwell.Failing; errors.Is(err, reconcile.TerminalError(nil)) {
		f.Reason, f.Certain = unwell.Failed, true
	}
	return f
}

// A streak is a task's failures in a row.
type streak struct {
	Failure
	// movedAt counts while Moved is set.
	movedAt time.Time
}

// A Tracker is safe for concurrent use. Its zero value works.
type Tracker struct {
	// tracking is false while streaks and hangs are empty, so that a reconcile in a
	// healthy instance takes no lock.
	tracking atomic.Bool

	mu      sync.Mutex
	streaks map[Task]*streak
	// hangs has when each reconcile began that the last sample found hanging.
	hangs map[Task]time.Time
	// slowest has each controller's longest reconcile that succeeded.
	slowest map[string]slowness
	// current is what the last sample found, with the worst first.
	current []Failure
}

type slowness struct {
	took time.Duration
	at   time.Time
}

// Tracking reports whether [Tracker.Succeeded] could have anything to do.
func (t *Tracker) Tracking() bool { return t.tracking.Load() }

// Succeeded notes a reconcile that went well.
func (t *Tracker) Succeeded(task Task, now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.streaks, task)
	if began, hung := t.hangs[task]; hung {
		if t.slowest == nil {
			t.slowest = map[string]slowness{}
		}
		t.slowest[task.Controller] = slowness{now.Sub(began), now}
		delete(t.hangs, task)
	}
}

// Failed notes a reconcile that did not.
func (t *Tracker) Failed(f Failure, now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	task := taskOf(f.Object)
	f.Since, f.Failures = now, 1
	if last := t.streaks[task]; last != nil && last.UID == f.UID {
		f.Since, f.Failures = last.Since, last.Failures+1
	}
	if t.streaks == nil {
		t.streaks = map[Task]*streak{}
	}
	t.streaks[task] = &streak{Failure: f}
	delete(t.hangs, task)
	t.tracking.Store(true)
}

// Retrying notes when the controller's queue will try a task again.
func (t *Tracker) Retrying(task Task, at time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if s := t.streaks[task]; s != nil {
		s.NextTry = at
	}
}

// Sample judges the failures so far and the reconciles that are running, whose Since is
// when they began.
func (t *Tracker) Sample(running []unwell.Object, leaseDuration time.Duration, now time.Time) *unwell.Report {
	t.noteMoves(now)
	t.mu.Lock()
	defer t.mu.Unlock()
	hanging, slowest := t.judgeRunning(running, leaseDuration, now)
	t.current = worstOfEach(append(hanging, t.judgeStreaks(leaseDuration, now)...))
	if len(t.streaks) == 0 {
		t.streaks = nil // A map keeps the room of what has left it.
	}
	t.tracking.Store(len(t.streaks)+len(t.hangs) > 0)

	report := &unwell.Report{At: stored(now), Slowest: slowest, Others: unwell.NewFilter(max(0, len(t.current)-named))}
	for i, f := range t.current {
		if !f.Moved {
			report.Count++
		}
		if i < named {
			report.Worst = append(report.Worst, f.Object)
		} else {
			report.Others.Add(f.Key())
		}
	}
	return report
}

// noteMoves finds the objects that the instance no longer has.
func (t *Tracker) noteMoves(now time.Time) {
	t.mu.Lock()
	streaks := slices.Collect(maps.Values(t.streaks))
	t.mu.Unlock()
	streaks = slices.DeleteFunc(streaks, func(s *streak) bool { return s.Owned() })
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, s := range streaks {
		if !s.Moved {
			s.Moved, s.movedAt, s.NextTry = true, now, time.Time{}
		}
	}
}

func (t *Tracker) judgeRunning(running []unwell.Object, leaseDuration time.Duration, now time.Time) (hanging []Failure, slowest *unwell.Object) {
	t.hangs = map[Task]time.Time{}
	for _, o := range running {
		patience := hangLeases * leaseDuration
		if s := t.slowest[o.Controller]; now.Sub(s.at) < slownessMemory {
			patience = max(patience, min(2*s.took, maxPatience))
		}
		switch o.Reason = unwell.Hanging; {
		case now.Sub(o.Since) >= patience:
			t.hangs[taskOf(o)], hanging = o.Since, append(hanging, Failure{Object: o})
		case now.Sub(o.Since) >= leaseDuration/2 && (slowest == nil || o.Since.Before(slowest.Since)):
			slowest = new(forStorage(o))
		}
	}
	return hanging, slowest
}

// judgeStreaks returns the streaks that have lasted. One failure is not enough while its
// retry is due soon, or only waits for a worker.
func (t *Tracker) judgeStreaks(leaseDuration time.Duration, now time.Time) (failing []Failure) {
	least := leaseDuration / 2
	for task, s := range t.streaks {
		until := now
		if s.Moved {
			until = s.movedAt
		}
		s.Certain = s.Certain || (until.Sub(s.Since) >= least && (s.Failures > 1 || s.NextTry.Sub(s.Since) >= least))
		switch {
		case s.Moved && (!s.Certain || now.Sub(s.movedAt) >= unwell.HandoverLeases*leaseDuration):
			delete(t.streaks, task)
		case s.Certain:
			failing = append(failing, s.Failure)
		}
	}
	return failing
}

// worstOfEach sorts failures, with the worst first, and keeps one for each object.
func worstOfEach(failures []Failure) []Failure {
	rank := func(f Failure) int {
		if f.Moved {
			return unwell.Recovered.Rank()
		}
		return f.Reason.Rank()
	}
	slices.SortFunc(failures, func(a, b Failure) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), a.Since.Compare(b.Since), cmp.Compare(a.Name, b.Name))
	})
	seen, kept := make(map[unwell.Key]bool, len(failures)), failures[:0]
	for _, f := range failures {
		if f.Object = forStorage(f.Object); !seen[f.Key()] {
			seen[f.Key()], kept = true, append(kept, f)
		}
	}
	return kept
}

func forStorage(o unwell.Object) unwell.Object {
	o.Namespace, o.Name, o.Controller = cut(o.Namespace, maxName), cut(o.Name, maxName), cut(o.Controller, maxName)
	o.Since, o.NextTry = stored(o.Since), stored(o.NextTry)
	return o
}

func stored(t time.Time) time.Time { return t.UTC().Truncate(time.Second) }

// Unwell returns the objects that the instance had at the last sample, and that were unwell.
func (t *Tracker) Unwell() (objects []unwell.Object) {
	for _, f := range t.lastSample() {
		if !f.Moved {
			objects = append(objects, f.Object)
		}
	}
	return objects
}

// lastSample returns a slice that is never changed.
func (t *Tracker) lastSample() []Failure {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.current
}
