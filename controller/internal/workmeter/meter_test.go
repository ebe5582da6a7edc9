package workmeter

import (
	"strconv"
	"testing"
	"time"

	"envshard.dev/envshard/controller/internal/engine"
	"envshard.dev/envshard/internal/protocol/format"
)

const (
	leaseDuration = 10 * time.Second
	tick          = leaseDuration / SamplesPerLease
)

func widget(name string) Task { return Task{Object: Object{Kind: "Widget", Name: name}, Claimed: true} }

func reconciled(m *Meter, task Task, outcome Outcome, began, ended time.Duration) bool {
	run := &Run{Task: task}
	m.Begin(run, began)
	return m.End(run, outcome, ended)
}

func TestALongReconcileIsCountedAsItRunsAndOnlyOnce(t *testing.T) {
	var m Meter
	run := &Run{Task: widget("hung"), Trigger: format.Trigger{Reason: "timer"}}
	m.Begin(run, 0)
	if busiest := m.Sample(leaseDuration, tick).Busiest; len(busiest) != 1 || busiest[0].Counts != (format.Counts{Milliseconds: 2500}) || busiest[0].Trigger != run.Trigger {
		t.Errorf("while it runs: %+v", busiest)
	}
	m.End(run, Succeeded, 3*time.Second)
	if busiest := m.Sample(leaseDuration, 2*tick).Busiest; len(busiest) != 1 || busiest[0].Counts != (format.Counts{Milliseconds: 3000, Reconciles: 1}) {
		t.Errorf("after it: %+v", busiest)
	}
}

func TestTheBusiestObjectStandsOutOfThousandsAndIsThenForgotten(t *testing.T) {
	var m Meter
	for i := range 20_000 {
		reconciled(&m, widget(strconv.Itoa(i)), Succeeded, 0, time.Millisecond)
		if i%100 == 0 {
			reconciled(&m, widget("hot"), Succeeded, 0, time.Millisecond)
			m.Wrote(widget("hot").Object, Object{Kind: "Secret", Name: "child"}, false, 0)
		}
		if len(m.objects) > maxObjects {
			t.Fatalf("it keeps %d objects", len(m.objects))
		}
	}
	for now := tick; now <= leaseDuration; now += tick {
		work := m.Sample(leaseDuration, now)
		if want := widget("hot").with(format.Counts{Milliseconds: 200, Reconciles: 200, Writes: 200}); len(work.Busiest) != listed || work.Busiest[0] != want || work.Recent != work.Total {
			t.Fatalf("the sample at %s is %+v", now, work)
		}
	}
	work := m.Sample(leaseDuration, leaseDuration+tick)
	if work.Busiest != nil || work.Recent != (format.Counts{Milliseconds: leaseDuration.Milliseconds()}) || work.Total.Reconciles != 20_200 {
		t.Errorf("a lease duration later it is %+v", work)
	}
}

func TestAnObjectIsFailingUntilItSucceedsOrGoes(t *testing.T) {
	var m Meter
	follower, remembered := Task{Object: Object{Kind: "Pod", Name: "p"}}, 0
	for range 3 {
		for task, outcome := range map[Task]Outcome{widget("a"): Failed, widget("b"): Conflicted, widget("c"): Cancelled, widget("d"): Succeeded, follower: Failed} {
			if reconciled(&m, task, outcome, 0, time.Second) {
				remembered++
			}
		}
	}
	if work := m.Sample(leaseDuration, tick); work.Failing != 0 || work.Total.Errors != 12 || work.Total.NewErrors != 2 || remembered != 2 {
		t.Errorf("just after the failures: %+v, and %d to forget", work, remembered)
	}
	if work := m.Sample(leaseDuration, time.Hour); work.Failing != 2 {
		t.Errorf("an hour later: %+v", work)
	}
	reconciled(&m, widget("a"), Succeeded, time.Hour, time.Hour)
	m.Forget(widget("b"))
	if work := m.Sample(leaseDuration, 2*time.Hour); work.Failing != 0 {
		t.Errorf("at the end: %+v", work)
	}
	if m.Forget(widget("a")); len(m.streaks) != 0 {
		t.Errorf("it keeps %v", m.streaks)
	}
}

func TestWhichWritesMostlyConflict(t *testing.T) {
	for outcomes, want := range map[string]bool{
		"xxxx": false, "xxxxx": true, "x.x.x.x.x.x.": false, "xx.xx.xx.": true, "xxxxxxxx................": false,
		"x...............................................xxxxxxxxxxxxxxxxx": true,
	} {
		var m Meter
		for _, outcome := range outcomes {
			m.Wrote(widget("a").Object, widget("b").Object, outcome == 'x', 0)
		}
		if got := m.Sample(leaseDuration, tick).Conflicted; (len(got) == 1 && got[0].Name == "b") != want {
			t.Errorf("%s gives %+v", outcomes, got)
		}
		if m.Sample(leaseDuration, conflictMemory*leaseDuration+tick); len(m.conflicts) > 0 {
			t.Errorf("%s is not forgotten", outcomes)
		}
	}
}

func TestConflictsStayInViewThroughABackoff(t *testing.T) {
	var m Meter
	next, backoff := time.Duration(0), 5*time.Millisecond
	for now := tick; now < 2*time.Hour; now += tick {
		for ; next < now; next, backoff = next+backoff, min(2*backoff, 1000*time.Second) {
			for i := range 7 {
				m.Wrote(Object{}, widget(strconv.Itoa(i)).Object, true, next)
			}
		}
		if work := m.Sample(leaseDuration, now); len(work.Conflicted) != listed || work.MoreConflicted != 2 {
			t.Fatalf("after %s: %+v", now, work)
		}
	}
}

// Every reconcile is of another object, as in a resync, which is the dearest case.
func BenchmarkReconciled(b *testing.B) {
	tasks := make([]Task, 20_000)
	for i := range tasks {
		tasks[i] = widget("widget-" + strconv.Itoa(i))
	}
	var m Meter
	for i := 0; b.Loop(); i++ {
		reconciled(&m, tasks[i%len(tasks)], Succeeded, 0, time.Duration(i*7919%1000))
	}
}

func TestAnUncountedReconcileIsOnlyTimed(t *testing.T) {
	var m Meter
	run := &Run{Task: Task{Object: Object{Name: "on the leader"}}, Uncounted: true}
	m.Begin(run, time.Second)
	if running, work := m.Running(), m.Sample(leaseDuration, tick); len(running) != 1 || running[0].Began != time.Second || work.Busiest != nil {
		t.Errorf("while it runs: %+v and %+v", running, work)
	}
	m.End(run, Failed, 3*time.Second)
	if running, work := m.Running(), m.Sample(leaseDuration, 2*tick); running != nil || work.Total.Reconciles != 0 || work.Busiest != nil {
		t.Errorf("after it: %+v and %+v", running, work)
	}
}

func TestAReconcileKeepsItsWorkerBusy(t *testing.T) {
	var m Meter
	run := &Run{Task: widget("a"), Workers: &engine.Workers{Count: 2}}
	m.Begin(run, 0)
	m.End(run, Succeeded, leaseDuration/2)
	if utilization, stuck := m.SampleWorkers(run.Workers, false, leaseDuration, leaseDuration); utilization != 0.25 || stuck {
		t.Errorf("one of two workers was busy for half the time, which gives %v; stuck: %t", utilization, stuck)
	}
}
