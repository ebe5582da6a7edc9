package rollout

import (
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const leaseDuration = 10 * time.Second

var twoSteps = Plan{Steps: []int{10, 100}, Interval: metav1.Duration{Duration: time.Minute}}

// A leader runs [Step] once a second, and its writes succeed at once.
type leader struct {
	*testing.T
	stored Canary
	memory Memory
	now    time.Duration
	// prod and next have one healthy instance each to begin with.
	prod, next Environment
}

func running(binary string) []Instance {
	return []Instance{{ID: binary, Build: BuildOf(binary, "v1"), LeaseDuration: leaseDuration, Objects: 20, Survey: Survey{Partitions: partitionCount}}}
}

func newLeader(t *testing.T) *leader {
	return &leader{T: t, prod: Environment{Name: "prod", Instances: running("amd64-old")}, next: Environment{Name: "next", Instances: running("amd64-new")}}
}

// started returns a leader whose canary is in the first of two steps.
func started(t *testing.T) *leader {
	l := newLeader(t)
	l.stored = l.stored.Start(l.next, twoSteps, time.Time{})
	l.expect(time.Second, Trying, 10)
	return l
}

func (l *leader) pass(wait time.Duration) {
	for end := l.now + wait; l.now < end; l.now += time.Second {
		var next *Canary
		if next, l.memory = Step(l.stored, l.memory, Facts{Default: l.prod, Others: []Environment{l.next}, InEffect: true, Now: l.now}); next != nil {
			l.stored, l.memory = *next, Memory{}
		}
	}
}

// expect lets time pass, and then checks the stored canary.
func (l *leader) expect(wait time.Duration, state State, percent int, reason ...string) {
	l.Helper()
	l.pass(wait)
	if c := l.stored; c.State != state || c.Percent != percent || !strings.Contains(c.Reason, strings.Join(reason, "")) {
		l.Fatalf("after %s: got %s, %s; want %s at %d%% %q", l.now, c.State, c.Describe(), state, percent, reason)
	}
}

func TestAHealthyCanaryGoesUpAndIsStillWatched(t *testing.T) {
	l := started(t)
	l.expect(time.Minute, Trying, 10)
	l.expect(5*time.Second, Trying, 100)
	l.expect(time.Hour, Completed, 100)
	l.next.Instances[0].Survey.LostReady = 5
	l.expect(62*time.Second, RolledBack, 0, "stopped being Ready")
	if h := l.stored.History; len(h) != 3 || h[0].Percent != 10 || h[1].Failed || !h[2].Failed || l.stored.From != 100 {
		t.Errorf("the history is %+v", h)
	}
}

func TestAStepWaitsUntilTheDefaultKnowsWhichObjectsFail(t *testing.T) {
	l := newLeader(t)
	l.stored = l.stored.Start(l.next, twoSteps, time.Time{})
	survey := &l.prod.Instances[0].Survey
	*survey = Survey{Partitions: partitionCount / 2}
	l.expect(time.Hour, Preparing, 0)
	*survey = Survey{Partitions: partitionCount, NextUntried: 4}
	l.expect(leaseDuration, Preparing, 0)
	*survey = Survey{Partitions: partitionCount, NextFailing: 4}
	l.expect(time.Second, Trying, 10)

	l.next.Instances[0].Failing, *survey = 4, Survey{Partitions: partitionCount, NextUntried: 1}
	l.expect(90*time.Second, Preparing, 10)
	// An object that hangs in the default does not hold the rollout up for good.
	l.expect(3*time.Minute, Completed, 100)
}

func TestAStepIsWatchedFromWhenItsObjectsHaveMoved(t *testing.T) {
	l := started(t)
	for left := 10; left > 0; left-- {
		l.prod.Instances[0].Survey.Unclaimed = left
		l.expect(time.Minute, Trying, 10)
	}
	l.expect(time.Minute+5*time.Second, RolledBack, 0, "no object has moved for 2m0s, and 1 wait")

	l = started(t)
	l.prod.Instances[0].Survey.Leaving = 1
	l.expect(2*time.Minute, Trying, 10)
	l.expect(70*time.Second, Trying, 100) // It is the default that keeps it.
}

func TestAStepDoesNotPassOnTheWordOfAnInstanceThatHasFallenSilent(t *testing.T) {
	l := started(t)
	l.expect(time.Minute, Trying, 10)
	for range 9 {
		l.next.Instances[0].Silence += time.Second
		l.expect(time.Second, Trying, 10)
	}
	l.next.Instances, l.next.Crashed = nil, []string{"a"}
	l.expect(rejoinLeases*leaseDuration, Trying, 10)
	l.expect(time.Second, RolledBack, 0, "1 instance of it crashed")
}

func TestAProcessThatOutlivesItsLeaseHasNotCrashed(t *testing.T) {
	l := started(t)
	l.next.Instances, l.next.Crashed = nil, []string{"a"}
	l.expect(leaseDuration, Trying, 10)
	l.next.Instances, l.next.Outlived = running("amd64-new"), []string{"a"}
	l.expect(time.Second, Trying, 10)
	l.next.Outlived = nil // It has been restarted in order.
	l.expect(time.Hour, Completed, 100)
}

func TestACanaryThatFailsMostObjectsDoesNotGetItsWholeInterval(t *testing.T) {
	l := started(t)
	l.next.Instances[0].Failing = 11
	l.expect(graceLeases*leaseDuration, Trying, 10)
	l.expect(time.Second, RolledBack, 0, "keep failing")
}

func TestOnlyCrashesThatTheDefaultDoesNotShareCount(t *testing.T) {
	l := newLeader(t)
	l.next.Crashed = []string{"of-an-earlier-build"}
	l.stored = l.stored.Start(l.next, twoSteps, time.Time{})
	l.expect(5*time.Second, Trying, 10)
	l.next.Crashed, l.prod.Crashed = append(l.next.Crashed, "a"), []string{"b"}
	l.expect(5*time.Second, Trying, 10)
	l.prod.Crashed = nil
	l.expect(5*time.Second, Trying, 10)
	l.next.Crashed = append(l.next.Crashed, "c")
	l.expect(rejoinLeases*leaseDuration+time.Second, RolledBack, 0, "1 instance of it crashed, against 0")
}

func TestACanaryMayBeAwayForItsTimeout(t *testing.T) {
	l := started(t)
	l.expect(50*time.Second, Trying, 10)
	l.next.Instances = nil
	l.expect(DefaultTimeout, Trying, 10)
	l.next.Instances = running("arm64-new")
	l.expect(50*time.Second, Trying, 10) // The step has begun anew.
	l.next.Instances = nil
	l.expect(DefaultTimeout+time.Second, RolledBack, 0, "no working instance")
	l.expect(rollbackNews+2*time.Second, Ended, 0, "no working instance")
}

func offering(binary string, plan Plan) []Instance {
	instances := running(binary)
	instances[0].Offer = plan
	return instances
}

func TestAPlanInTheFlagsIsStartedOnce(t *testing.T) {
	l := newLeader(t)
	l.next.Instances = append(offering("amd64-new", twoSteps), running("amd64-new")...)
	l.expect(time.Minute, "", 0)
	l.next.Instances = offering("amd64-new", twoSteps)
	l.expect(2*time.Second, Trying, 10)
	l.next.Instances[0].Stuck = true
	l.expect(time.Second, RolledBack, 0, "stuck")

	for _, restarted := range [][]Instance{nil, offering("amd64-new", twoSteps), offering("arm64-new", twoSteps)} {
		l.next.Instances = restarted
		l.expect(time.Minute, RolledBack, 0)
	}
	l.next.Instances = offering("amd64-mended", twoSteps)
	l.expect(2*time.Second, Trying, 10)
	l.stored = l.stored.End("aborted", time.Time{})
	l.expect(time.Minute, Ended, 0)
	// Git goes back to the build that was rolled back.
	l.next.Instances = offering("amd64-new", twoSteps)
	l.expect(time.Minute, Ended, 0)
}

func TestABuildThatLostItsPercentageThroughNoFaultStartsAgain(t *testing.T) {
	l := newLeader(t)
	l.next.Instances = offering("amd64-new", twoSteps)
	l.expect(time.Hour, Completed, 100)
	l.next.Instances = nil
	l.expect(DefaultTimeout+2*time.Second, Ended, 0, "it has stopped")
	l.next.Instances = offering("amd64-new", twoSteps)
	l.expect(2*time.Second, Trying, 10)
	l.next.Instances = append(l.next.Instances, running("amd64-stray")...)
	l.expect(time.Minute, Ended, 0, "another build")
	l.next.Instances = l.next.Instances[:1]
	l.expect(2*time.Second, Trying, 10)
}

func TestAHandWrittenPercentageIsWatched(t *testing.T) {
	l := newLeader(t)
	l.prod.Instances[0].Failing, l.stored = 2, Canary{Environment: "next", Percent: 50}
	l.expect(time.Second, Completed, 50)
	l.prod.Instances[0].Failing, l.next.Instances[0].Failing = 0, 2
	l.expect(time.Hour, Completed, 50)
	l.next.Instances[0].Failing = 20
	l.expect(time.Minute, RolledBack, 0)
	l.stored = Canary{Environment: "next", Percent: 50, Rejected: l.stored.Rejected}
	l.expect(time.Second, RolledBack, 0, "rolled back before")
}

func TestALowerPercentageKeepsOnlyItsShareOfTheExcuses(t *testing.T) {
	l := started(t)
	l.stored.Percent, l.stored.Excused = 100, 90
	l.stored = l.stored.Start(l.next, Plan{Steps: []int{1}}, time.Time{})
	l.next.Instances[0].Failing = 20
	l.expect(time.Minute, RolledBack, 0, "and 1 that failed before they moved")
}

func TestACompletedCanaryMayRewriteEverythingOnce(t *testing.T) {
	l := started(t)
	l.expect(time.Hour, Completed, 100)
	write := func() {
		l.next.Instances = slices.Clone(l.next.Instances) // The leader remembers earlier ones.
		l.next.Instances[0].Total.Writes += 1000
	}
	// Some of these fall in the second half of an interval.
	for range 6 {
		write()
		l.expect(130*time.Second, Completed, 100)
	}
	for l.stored.State == Completed && l.now < 2*time.Hour {
		write()
		l.pass(10 * time.Second)
	}
	l.expect(0, RolledBack, 0, "writes a minute")
}
