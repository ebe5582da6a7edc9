package member

import (
	"slices"
	"sync"
	"time"

	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/roster"
	"envshard.dev/envshard/lease"
)

// tasks does the work on the Leases that verdicts wait for.
type tasks struct {
	*self
	outbox *outbox
	views  *decision.Builder

	// pending are under way, and finished ended in the current step.
	pending  []*pendingTask
	finished []decision.Task

	// mu guards the rest. It is taken under the fence's lock, so nothing may be called while it is held.
	mu sync.Mutex
	// requested has the tasks that have yet to finish, so that a thousand objects
	// with one claim cause one task. The member has yet to begin those in waiting.
	requested map[decision.Task]bool
	waiting   []decision.Task
}

func newTasks(s *self, out *outbox, views *decision.Builder) *tasks {
	return &tasks{self: s, outbox: out, views: views, requested: map[decision.Task]bool{}}
}

// A pendingTask is one that the member has begun.
type pendingTask struct {
	decision.Task
	// barrier is the number of the first renewal sent after the task began. Once
	// that renewal is in the roster, the roster is newer than the object. What
	// the roster lacks then is gone, and not merely yet to arrive.
	barrier uint64
	// missing says that the roster lacked the term after the barrier, at missedAt.
	missing  bool
	missedAt lease.Instant
}

func (t *tasks) request(task decision.Task) {
	if task == (decision.Task{}) {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.requested[task] {
		t.requested[task] = true
		t.waiting = append(t.waiting, task)
		t.wake()
	}
}

func (t *tasks) takeWaiting() (waiting []decision.Task) {
	t.mu.Lock()
	defer t.mu.Unlock()
	waiting, t.waiting = t.waiting, nil
	return waiting
}

// forgetFinished lets the finished tasks be requested again, and reports whether there were any.
// It must come before the fence gets the next view. Otherwise a request that was made on
// that view could be taken for one that is under way, and be lost.
func (t *tasks) forgetFinished() bool {
	if len(t.finished) == 0 {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, task := range t.finished {
		delete(t.requested, task)
	}
	t.finished = t.finished[:0]
	return true
}

// run begins the tasks that were requested, and finishes those that it can.
func (t *tasks) run(now lease.Instant) {
	sent, _, _ := t.hold.Progress()
	for _, task := range t.takeWaiting() {
		t.pending = append(t.pending, &pendingTask{Task: task, barrier: sent + 1})
	}
	t.pending = slices.DeleteFunc(t.pending, func(task *pendingTask) bool {
		if !t.runTask(task, now) {
			return false
		}
		t.finished = append(t.finished, task.Task)
		return true
	})
}

func (t *tasks) runTask(task *pendingTask, now lease.Instant) (done bool) {
	e := t.roster.Environment(task.Environment)
	if e == nil {
		e = &roster.EnvironmentLease{}
	}
	if task.Kind == decision.EndTerm {
		return e.Presence(now) == roster.Running || (e.Data.Term == "" && e.Unreadable == nil)
	}
	if _, _, heard := t.hold.Progress(); heard < task.barrier {
		return false
	}
	switch {
	case task.Kind == decision.CheckKeeper:
		if i := e.Instance(task.Token); i == nil || i.Data.Role != format.Keeping {
			t.views.DeclareVoid(task.Task)
		}
		return true
	case e.Data.Term == task.Token, e.Unreadable != nil, slices.Contains(e.Data.Ended, task.Token):
		return true // The next view is enough to classify the claim.
	case !task.missing:
		task.missing, task.missedAt = true, now
		return false
	}
	// Nobody ended the term, so its Lease was deleted or overwritten. Each of
	// its instances either hears that or reaches its deadline within one duration.
	if now.AtLeast(task.missedAt) < t.longestDuration(task.Environment) {
		return false
	}
	t.views.DeclareVoid(task.Task)
	return true
}

// longestDuration is our best guess at the duration of an instance that we
// may never have seen. An empty name stands for any environment.
func (t *tasks) longestDuration(environment string) (longest time.Duration) {
	for _, e := range t.roster.All() {
		if environment == "" || e.Name == environment {
			longest = max(longest, e.Longest)
		}
	}
	return max(longest, t.config.LeaseDuration)
}

// awaitsBarrier reports whether a task waits for a renewal to be stored.
func (t *tasks) awaitsBarrier() bool {
	_, stored, _ := t.hold.Progress()
	return slices.ContainsFunc(t.pending, func(task *pendingTask) bool { return task.Kind != decision.EndTerm && stored < task.barrier })
}
