package liveness_test

import (
	"testing"
	"time"

	"envshard.dev/envshard/internal/protocol/liveness"
	"envshard.dev/envshard/lease"
)

func TestWhatAnObserverSaysTwelveSecondsOn(t *testing.T) {
	version := func(version, holder string) lease.Record {
		return lease.Record{Version: version, Holder: holder, Duration: duration}
	}
	later := at(5 * time.Second)
	for what, c := range map[string]struct {
		then func(*liveness.Sighting)
		want liveness.State
	}{
		"silence":                  {func(*liveness.Sighting) {}, liveness.Dead},
		"a renewal":                {func(s *liveness.Sighting) { s.See(version("2", "a"), later) }, liveness.Live},
		"the same version, listed": {func(s *liveness.Sighting) { s.See(version("1", "a"), later) }, liveness.Dead},
		"a release":                {func(s *liveness.Sighting) { s.See(version("2", ""), later) }, liveness.Free},
		"the observer's outage":    {func(s *liveness.Sighting) { s.Restart(later) }, liveness.Live},
		"a recent deletion":        {func(s *liveness.Sighting) { s.Miss(later) }, liveness.Vanished},
		"an early deletion":        {func(s *liveness.Sighting) { s.Miss(at(time.Second)); s.Miss(later); s.Restart(later) }, liveness.Free},
		"a release and a deletion": {func(s *liveness.Sighting) { s.See(version("2", ""), later); s.Miss(later) }, liveness.Free},
	} {
		var sighting liveness.Sighting
		sighting.See(version("1", "a"), at(0))
		c.then(&sighting)
		if got := sighting.State(at(12 * time.Second)); got != c.want {
			t.Errorf("after %s the Lease is %s, want %s", what, got, c.want)
		}
	}
}

func TestAnObserversSleepKillsNoLease(t *testing.T) {
	var sighting liveness.Sighting
	sighting.See(lease.Record{Version: "1", Holder: "a", Duration: duration}, at(0))
	if got := sighting.State(lease.Instant{Monotonic: time.Second, Wall: time.Hour}); got != liveness.Live {
		t.Errorf("the Lease is %s", got)
	}
}
