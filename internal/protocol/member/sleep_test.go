package member_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"envshard.dev/envshard/internal/protocol/fence"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/protocoltest"
	"envshard.dev/envshard/internal/protocol/roster"
	"envshard.dev/envshard/lease"
)

const tick = protocoltest.LeaseDuration / 100

// sleep does what Member.Run does between two events. It returns at once if
// the member was woken.
func sleep(l *protocoltest.Loner) {
	if !l.Woken() {
		l.Now += l.SleepAfterStep(l.Clock())
	}
	l.Settle()
}

// idleLoner returns a member that has just renewed, and has nothing else to do.
func idleLoner(existing ...lease.Record) *protocoltest.Loner {
	l := protocoltest.NewLoner(existing...)
	for l.Writes = nil; len(l.Writes) == 0; {
		sleep(l)
	}
	l.Writes = nil
	return l
}

func TestAnIdleMemberWakesTwiceForEachRenewal(t *testing.T) {
	l, wakes := idleLoner(), 0
	l.Admit()
	view := l.View()
	for end := l.Now + time.Minute; l.Now < end; wakes++ {
		if sleep(l); l.SleepAfterStep(l.Clock()) > fence.LongestStep(protocoltest.LeaseDuration) {
			t.Fatal("a sleep counts as a pause of the process")
		}
	}
	if wakes != 48 || len(l.Writes) != 24 || l.View() != view {
		t.Errorf("in a minute it woke %d times and wrote %d Leases; the view changed: %t", wakes, len(l.Writes), l.View() != view)
	}
}

func TestAnIdleMemberWakesWhenALeaseRunsOut(t *testing.T) {
	for _, duration := range []time.Duration{3 * time.Second, 4 * time.Second, 7 * time.Second} {
		l, laptop := idleLoner(), protocoltest.LeasesOf("laptop", format.Working)
		laptop[1].Duration = duration
		l.Observe(lease.Event{Type: lease.Changed, Records: laptop}, l.Clock())
		seen := l.Now
		for l.Settle(); slices.Contains(l.View().Environments(roster.Running), "laptop"); {
			sleep(l)
		}
		if took := l.Now - seen; took < duration || took > duration+tick {
			t.Errorf("a Lease of %v ran out after %v", duration, took)
		}
	}
}

func TestAnIdleMemberWakesForADrainTimeout(t *testing.T) {
	l := idleLoner()
	access := l.Admit()
	permit := access.Begin(l.Clock())
	l.Now += 3 * tick
	if l.Drain(access) {
		t.Fatal("the drain did not wait for the reconcile")
	}
	if !l.Woken() {
		t.Error("the drain began, and the member slept on")
	}
	began := l.Now
	for permit.Err() == nil {
		sleep(l)
	}
	if took := l.Now - began; took < protocoltest.DrainTimeout || took > protocoltest.DrainTimeout+tick {
		t.Errorf("the reconcile was cancelled after %v", took)
	}
}

func TestAWriteAfterASuspendWakesTheMember(t *testing.T) {
	l := idleLoner()
	access := l.Admit()
	permit := access.Begin(l.Clock())
	resumed := lease.Instant{Monotonic: l.Now, Wall: l.Now + time.Hour}
	if _, err := permit.BeginWrite(resumed); !errors.Is(err, fence.ErrLapsed) || !l.Woken() {
		t.Errorf("the write gave %v, or the member slept on", err)
	}
	l.Step(resumed)
	if cause := context.Cause(permit.Bind(t.Context())); !errors.Is(cause, fence.ErrLapsed) {
		t.Errorf("the reconcile ended with %v", cause)
	}
	l.Woken()
	if l.Step(resumed); l.Woken() || l.SleepAfterStep(resumed) != tick {
		t.Error("a lapsed member does not step once a tick")
	}
}
