package lease_test

import (
	"testing"
	"time"

	"envshard.dev/envshard/lease"
)

func TestWhatAnObserverSaysTwelveSecondsOn(t *testing.T) {
	version := func(version, holder string) lease.Record {
		return lease.Record{Version: version, Holder: holder, Duration: duration}
	}
	later := at(5 * time.Second)
	for what, c := range map[string]struct {
		then func(*lease.Sighting)
		want lease.State
	}{
		"silence":                  {func(*lease.Sighting) {}, lease.Dead},
		"a renewal":                {func(s *lease.Sighting) { s.See(version("2", "a"), later) }, lease.Live},
		"the same version, listed": {func(s *lease.Sighting) { s.See(version("1", "a"), later) }, lease.Dead},
		"a release":                {func(s *lease.Sighting) { s.See(version("2", ""), later) }, lease.Free},
		"the observer's outage":    {func(s *lease.Sighting) { s.Restart(later) }, lease.Live},
		"a recent deletion":        {func(s *lease.Sighting) { s.Miss(later) }, lease.Vanished},
		"an early deletion":        {func(s *lease.Sighting) { s.Miss(at(time.Second)); s.Miss(later); s.Restart(later) }, lease.Free},
		"a release and a deletion": {func(s *lease.Sighting) { s.See(version("2", ""), later); s.Miss(later) }, lease.Free},
	} {
		var sighting lease.Sighting
		sighting.See(version("1", "a"), at(0))
		c.then(&sighting)
		if got := sighting.State(at(12 * time.Second)); got != c.want {
			t.Errorf("after %s the Lease is %s, want %s", what, got, c.want)
		}
	}
}

func TestAnObserversSleepKillsNoLease(t *testing.T) {
	var sighting lease.Sighting
	sighting.See(lease.Record{Version: "1", Holder: "a", Duration: duration}, at(0))
	if got := sighting.State(lease.Instant{Monotonic: time.Second, Wall: time.Hour}); got != lease.Live {
		t.Errorf("the Lease is %s", got)
	}
}
