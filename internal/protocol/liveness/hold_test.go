package liveness_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"envshard.dev/envshard/internal/protocol/liveness"
	"envshard.dev/envshard/lease"
)

const duration = 10 * time.Second

// at is a reading of two clocks that agree.
func at(d time.Duration) lease.Instant { return lease.Instant{Monotonic: d, Wall: d} }

// renewed returns a hold whose only renewal was sent and heard at one moment.
func renewed(duration time.Duration, now lease.Instant) *liveness.Hold {
	hold := liveness.NewHold(duration)
	number, _ := hold.Send(now)
	hold.Hear(number, now)
	return hold
}

func TestARenewalCountsFromWhenItWasSentOnceItIsHeard(t *testing.T) {
	hold := liveness.NewHold(duration)
	number, _ := hold.Send(at(time.Second))
	if hold.Stored(number, at(time.Second)); hold.Deadline().Left(at(time.Second)) != 0 {
		t.Error("a reply alone makes the hold valid")
	}
	hold.Hear(number, at(2*time.Second))
	if left := hold.Deadline().Left(at(3 * time.Second)); left != 6500*time.Millisecond {
		t.Errorf("%s are left 2s after it was sent, want 6.5s", left)
	}
	hold.Drop()
	if hold.Hear(number, at(3*time.Second)); hold.Deadline().Left(at(3*time.Second)) != 0 {
		t.Error("a dropped hold came back")
	}
}

func TestOnlyANewerRenewalThatWasSentMovesTheDeadline(t *testing.T) {
	hold := liveness.NewHold(duration)
	for i := range 20 {
		hold.Send(at(time.Duration(i) * time.Second))
	}
	for _, step := range []struct {
		what   string
		number uint64
		moves  bool
	}{
		{"one whose send time is forgotten", 4, false},
		{"one never sent", 21, false},
		{"a recent one", 18, true},
		{"the same again", 18, false},
		{"an older one", 17, false},
	} {
		before := hold.Deadline()
		if hold.Hear(step.number, at(19*time.Second)); (hold.Deadline() != before) != step.moves {
			t.Errorf("%s: moved is %t", step.what, !step.moves)
		}
	}
	if left := hold.Deadline().Left(at(17 * time.Second)); left != 8500*time.Millisecond {
		t.Errorf("%s are left when renewal 18 is sent, want 8.5s", left)
	}
}

func TestASlowHolderAsksForLongerAndMustKeepAsWellInformed(t *testing.T) {
	const roundTrip = 4900 * time.Millisecond
	hold := liveness.NewHold(duration)
	first, _ := hold.Send(at(0))
	hold.Stored(first, at(roundTrip))
	second, asked := hold.Send(at(roundTrip))
	if hold.Hear(second, at(2*roundTrip)); asked != 15*time.Second {
		t.Errorf("it asks for %s", asked)
	}
	if left := hold.Deadline().Left(at(3 * roundTrip)); left != 0 {
		t.Errorf("%s are left without a list", left)
	}
	hold.Listed(at(2*roundTrip), at(3*roundTrip))
	if now := at(3 * roundTrip); hold.Deadline().Left(now) == 0 || hold.CutOff(now) {
		t.Error("it has lapsed, or is cut off, when its next renewal is answered")
	}
}

func TestEitherClockEndsAHold(t *testing.T) {
	hold := renewed(duration, at(0))
	for what, now := range map[string]lease.Instant{
		"a sleep":                  {Monotonic: time.Second, Wall: time.Hour},
		"a wall clock turned back": {Monotonic: duration, Wall: -time.Hour},
	} {
		if hold.Deadline().Left(now) != 0 || !hold.Due(now) || !hold.CutOff(now) {
			t.Errorf("the hold outlasts %s", what)
		}
	}
}

func TestAHolderStopsBeforeAnyObserverCallsItDead(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 10000 {
		length := time.Second + time.Duration(random.Int64N(int64(time.Minute)))
		offset := time.Duration(random.Int64N(int64(48*time.Hour))) - 24*time.Hour
		rate := 0.9 + 0.2*random.Float64()
		holder := func(d time.Duration) lease.Instant { return at(offset + time.Duration(float64(d)*rate)) }

		// At worst, the observer sees the renewal at the moment that it is sent.
		hold := renewed(length, holder(0))
		var sighting liveness.Sighting
		sighting.See(lease.Record{Version: "1", Holder: "a", Duration: length}, at(0))

		now := time.Duration(random.Int64N(int64(2 * length)))
		if hold.Deadline().Left(holder(now)) > 0 && sighting.State(at(now)) != liveness.Live {
			t.Fatalf("at %s of %s, a holder whose clock runs at %.3f works on and looks %s", now, length, rate, sighting.State(at(now)))
		}
	}
}
