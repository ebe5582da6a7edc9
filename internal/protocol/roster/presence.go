package roster

import (
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/liveness"
	"envshard.dev/envshard/lease"
)

// Presence says who is there in an environment.
type Presence int

const (
	// Absent has no live instance.
	Absent Presence = iota
	// Kept has only a keeper: routes resolve to it, but nobody works.
	Kept
	// Running has an instance that works on objects and can hand them over.
	Running
)

func (p Presence) String() string {
	switch p {
	case Running:
		return "running"
	case Kept:
		return "kept"
	default:
		return "absent"
	}
}

// Presence says who is there now.
func (e *EnvironmentLease) Presence(now lease.Instant) Presence {
	presence := Absent
	for _, i := range e.Instances {
		switch state := i.State(now); {
		case i.Keeps(now):
			presence = Kept
		case i.Data.Role == format.Keeping, i.Data.Role == format.Joining:
		case state == liveness.Live, state == liveness.Vanished:
			// This includes an instance whose record is unreadable: it may be at work.
			return Running
		}
	}
	return presence
}
