package sharding

import (
	"maps"
	"slices"
	"time"

	"envshard.dev/envshard/lease"
)

// A leaseTask is work on the Leases that a verdict waits for. For example, an
// object's claim names a term that the view lacks, so the member must find out
// whether that term is new or gone. [Custody.Next] requests the task, the member
// runs it, and the view that follows lets the verdict change.
type leaseTask struct {
	kind taskKind
	Reference
}

type taskKind int

const (
	// checkKeeper finds out whether a loan's keeper is gone.
	checkKeeper taskKind = iota + 1
	// checkTerm finds out whether anybody may still work under an unknown term.
	checkTerm
	// endTerm ends an absent environment's term: see [Member.takeOver].
	endTerm
)

// A pendingTask is one that the member has begun.
type pendingTask struct {
	leaseTask
	// barrier is the number of the first renewal sent after the task began. Once
	// that renewal is in the roster, the roster is newer than the object. What
	// the roster lacks then is gone, and not merely yet to arrive.
	barrier uint64
	// missing says that the roster lacked the term after the barrier, at missedAt.
	missing  bool
	missedAt lease.Instant
}

// maxVoid bounds the number of void terms and keepers that are remembered. One
// that was forgotten is checked again.
const maxVoid = 4096

// runTasks begins the tasks that were requested, and finishes those that it can.
func (m *Member) runTasks(now lease.Instant) {
	sent, _, _ := m.hold.Progress()
	for _, task := range m.gate.takeTasks() {
		m.tasks = append(m.tasks, &pendingTask{leaseTask: task, barrier: sent + 1})
	}
	m.tasks = slices.DeleteFunc(m.tasks, func(task *pendingTask) bool {
		if !m.runTask(task, now) {
			return false
		}
		m.finishedTasks = append(m.finishedTasks, task.leaseTask)
		return true
	})
}

func (m *Member) runTask(task *pendingTask, now lease.Instant) (done bool) {
	e := m.roster.environment(task.Environment)
	if e == nil {
		e = &environment{}
	}
	if task.kind == endTerm {
		return e.presence(now) == Staffed || (e.record.Term == "" && e.unreadable == nil)
	}
	if _, _, heard := m.hold.Progress(); heard < task.barrier {
		return false
	}
	switch {
	case task.kind == checkKeeper:
		if i := e.instance(task.Token); i == nil || i.record.Role != Keeping {
			m.declareVoid(task.leaseTask)
		}
		return true
	case e.record.Term == task.Token, e.unreadable != nil, slices.Contains(e.record.Ended, task.Token):
		return true // The next view is enough to classify the claim.
	case !task.missing:
		task.missing, task.missedAt = true, now
		return false
	}
	// Nobody ended the term, so its Lease was deleted or overwritten. Each of
	// its instances either hears that or reaches its deadline within one duration.
	if now.AtLeast(task.missedAt) < m.longestDuration(task.Environment) {
		return false
	}
	m.declareVoid(task.leaseTask)
	return true
}

// longestDuration is our best guess at the duration of an instance that we
// may never have seen. An empty name stands for any environment.
func (m *Member) longestDuration(environment string) (longest time.Duration) {
	for _, e := range m.roster.environments {
		if environment == "" || e.name == environment {
			longest = max(longest, e.longest)
		}
	}
	return max(longest, m.config.LeaseDuration)
}

// declareVoid records that the term or keeper of a task is gone.
func (m *Member) declareVoid(task leaseTask) {
	if m.voidShared {
		if len(m.void) >= maxVoid {
			m.void = nil
		}
		fresh := make(map[leaseTask]bool, len(m.void)+1)
		maps.Copy(fresh, m.void)
		m.void, m.voidShared = fresh, false
	}
	m.void[task] = true
}

// awaitsBarrier reports whether a task waits for a renewal to be stored.
func (m *Member) awaitsBarrier() bool {
	_, stored, _ := m.hold.Progress()
	return slices.ContainsFunc(m.tasks, func(task *pendingTask) bool { return task.kind != endTerm && stored < task.barrier })
}
