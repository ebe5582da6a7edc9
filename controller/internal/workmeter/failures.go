package workmeter

import (
	"time"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/lease"
)

// A Task is an object in one controller.
type Task struct {
	Object
	Controller string
	// Claimed says that the instance has a claim on the object, and will call [Meter.Forget].
	Claimed bool
}

// An Outcome is how a reconcile ended.
type Outcome int

// The outcomes. A reconcile is Cancelled when its object moves or its instance stops.
const (
	Succeeded Outcome = iota
	Failed
	Conflicted
	Cancelled
)

// A streak is a task's failures in a row. That of a claimed task stays until it is
// forgotten, so that its caller need arrange for that only once.
//
// Package health has streaks too, for people: with the error's text, and only once they have
// lasted. These are for the canary's figures, which count every first failure.
type streak struct {
	failing     bool
	first, last time.Duration
}

// End counts a reconcile. It reports whether the meter has begun to remember a claimed task.
func (m *Meter) End(run *Run, outcome Outcome, now time.Duration) (remembers bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.running, run)
	if run.Workers != nil {
		run.Workers.End(lease.Instant{Monotonic: now})
	}
	if run.Uncounted {
		return false
	}
	task := run.Task
	c := format.Counts{Reconciles: 1}
	s, known := m.streaks[task]
	if outcome != Succeeded {
		c.Errors = 1
	}
	if outcome == Failed && !s.failing {
		c.NewErrors = 1
	}
	m.book(run, c, now)
	switch {
	case outcome == Cancelled, outcome == Succeeded && !known:
		return false
	case !s.failing:
		s.first = now
	}
	if m.streaks == nil {
		m.streaks = map[Task]streak{}
	}
	m.streaks[task] = streak{outcome != Succeeded, s.first, now}
	return task.Claimed && !known
}

// Forget drops a task whose object the instance no longer has.
func (m *Meter) Forget(task Task) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.streaks, task)
}

// countFailing counts the claimed objects that have been failing for some time. Nothing
// says when another task has gone, so it is dropped once it is no longer retried.
func (m *Meter) countFailing(least, now time.Duration) int {
	failing := map[Object]bool{}
	for task, s := range m.streaks {
		switch {
		case task.Claimed && s.failing && now-s.first >= least:
			failing[task.Object] = true
		case !task.Claimed && (!s.failing || now-s.last > longestBackoff):
			delete(m.streaks, task)
		}
	}
	return len(failing)
}
