package liveness

import (
	"time"

	"envshard.dev/envshard/lease"
)

// State is what an observer can say of a Lease.
type State int

const (
	// Live means that it changed within its duration.
	Live State = iota
	// Dead means that it did not. Its holder may yet renew it, so whoever
	// needs its work must revoke it first.
	Dead
	// Vanished means that it was deleted unreleased, less than its duration
	// ago. Its holder may not know yet.
	Vanished
	// Free means that its holder has stopped for good.
	Free
)

func (s State) String() string {
	switch s {
	case Live:
		return "live"
	case Dead:
		return "dead"
	case Vanished:
		return "vanished"
	default:
		return "free"
	}
}

// A Sighting tells an observer whether somebody else's Lease has run out. It goes
// by the observer's own clock, and never by a timestamp in the Lease.
type Sighting struct {
	record lease.Record
	// since is when the Lease was last seen to change, or to be gone.
	since lease.Instant
	gone  bool
}

// See notes the Lease as it is now.
func (s *Sighting) See(record lease.Record, now lease.Instant) {
	if s.gone || record.Version != s.record.Version {
		s.since = now
	}
	s.record, s.gone = record, false
}

// Miss notes that the Lease does not exist.
func (s *Sighting) Miss(now lease.Instant) {
	if !s.gone {
		s.since, s.gone = now, true
	}
}

// Restart begins the count again, for an observer that was itself cut off. The
// holder of a deleted Lease cannot have renewed it, so that count goes on.
func (s *Sighting) Restart(now lease.Instant) {
	if !s.gone {
		s.since = now
	}
}

// Record returns the Lease as last seen, and whether it still exists.
func (s *Sighting) Record() (lease.Record, bool) { return s.record, !s.gone }

// Silence returns for how long the Lease has been seen unchanged.
func (s *Sighting) Silence(now lease.Instant) time.Duration { return now.AtLeast(s.since) }

// State judges the Lease.
func (s *Sighting) State(now lease.Instant) State {
	expired := s.Silence(now) >= s.record.Duration
	switch {
	case s.record.Holder == "", s.gone && expired:
		return Free
	case s.gone:
		return Vanished
	case expired:
		return Dead
	default:
		return Live
	}
}
