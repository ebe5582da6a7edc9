package lease_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"envshard.dev/envshard/lease"
)

const duration = 10 * time.Second

// at is a reading of two clocks that agree.
func at(d time.Duration) lease.Instant { return lease.Instant{Monotonic: d, Wall: d} }

func TestARenewalCountsFromWhenItWasSentOnceItIsHeard(t *testing.T) {
	hold := lease.NewHold(duration)
	number := hold.Send(at(time.Second))
	if left := hold.Deadline().Left(at(time.Second)); left != 0 {
		t.Errorf("%s are left before the renewal was heard", left)
	}
	hold.Hear(number)
	if left := hold.Deadline().Left(at(3 * time.Second)); left != 6500*time.Millisecond {
		t.Errorf("%s are left 2s after it was sent, want 6.5s", left)
	}
	hold.Drop()
	if hold.Hear(number) || hold.Deadline().Left(at(3*time.Second)) != 0 {
		t.Error("a dropped hold came back")
	}
}

func TestOnlyANewerRenewalThatWasSentMovesTheDeadline(t *testing.T) {
	hold := lease.NewHold(duration)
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
		if moved := hold.Hear(step.number); moved != step.moves {
			t.Errorf("%s: moved is %t", step.what, moved)
		}
	}
	if left := hold.Deadline().Left(at(17 * time.Second)); left != 8500*time.Millisecond {
		t.Errorf("%s are left when renewal 18 is sent, want 8.5s", left)
	}
}

func TestEitherClockEndsAHold(t *testing.T) {
	hold := lease.NewHold(duration)
	hold.Hear(hold.Send(at(0)))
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
		hold := lease.NewHold(length)
		hold.Hear(hold.Send(holder(0)))
		var sighting lease.Sighting
		sighting.See(lease.Record{Version: "1", Holder: "a", Duration: length}, at(0))

		now := time.Duration(random.Int64N(int64(2 * length)))
		if hold.Deadline().Left(holder(now)) > 0 && sighting.State(at(now)) != lease.Live {
			t.Fatalf("at %s of %s, a holder whose clock runs at %.3f works on and looks %s", now, length, rate, sighting.State(at(now)))
		}
	}
}
