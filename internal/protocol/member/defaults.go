package member

import (
	"errors"

	"envshard.dev/envshard/internal/protocol/roster"
	"envshard.dev/envshard/lease"
)

var errTwoDefaults = errors.New("two environments are told that they are the default: give every instance the same --default-environment")

// defaults settles which environment is the default, when two are told that they are.
type defaults struct {
	*self

	// earlier is the environment to which the member's own gives way, or "". It was last seen running at seenAt.
	earlier string
	seenAt  lease.Instant
}

func newDefaults(s *self) *defaults {
	return &defaults{self: s}
}

// defaultEnvironment returns the environment that gets the objects with no route. If two
// environments both acted as the default, they would split the new objects between them by chance.
// So the one that came later gives way, until the other agrees or has been gone for
// longer than a restart takes. One that was the default remains that through its own
// restarts, for as long as its term lasts.
func (d *defaults) defaultEnvironment(now lease.Instant) string {
	own := d.environment
	if !d.config.IsDefault() || (own.IsDefault() && own.Data.Term != "") {
		d.earlier = ""
		return d.config.Profile.DefaultEnvironment
	}
	for _, e := range d.roster.All() {
		if e != own && e.IsDefault() && e.Presence(now) == roster.Running {
			d.earlier, d.seenAt = e.Name, now
			break
		}
	}
	e := d.roster.Environment(d.earlier)
	if e == nil || (e.Data.Term != "" && !e.IsDefault()) || now.AtLeast(d.seenAt) >= roster.StableAfter*d.config.LeaseDuration {
		d.earlier = ""
		return own.Name
	}
	return d.earlier
}
