package sharding

import (
	"errors"

	"envshard.dev/envshard/lease"
)

var errTwoDefaults = errors.New("two environments are told that they are the default: give every instance the same --default-environment")

// A rival is another environment that is the default, although the member was told that its own is.
type rival struct {
	// name is empty while there is none.
	name   string
	seenAt lease.Instant
}

// defaultEnvironment returns the environment that gets the objects with no route. Two
// that both took themselves for it would split the new objects between them by chance.
// So the one that came later gives way, until the other agrees or has been gone for
// longer than a restart takes. One that was the default remains that through its own
// restarts, for as long as its term lasts.
func (m *Member) defaultEnvironment(now lease.Instant) string {
	own := m.ownEnvironment()
	if !m.config.IsDefault() || (own.isDefault() && own.record.Term != "") {
		m.rival = rival{}
		return m.config.Profile.DefaultEnvironment
	}
	for _, e := range m.roster.environments {
		if e != own && e.isDefault() && e.presence(now) == Staffed {
			m.rival = rival{e.name, now}
			break
		}
	}
	e := m.roster.environment(m.rival.name)
	if e == nil || (e.record.Term != "" && !e.isDefault()) || now.AtLeast(m.rival.seenAt) >= stableAfter*m.config.LeaseDuration {
		m.rival = rival{}
		return own.name
	}
	return m.rival.name
}

func (e *environment) isDefault() bool { return e.record.Profile.DefaultEnvironment == e.name }

// IsDefault reports whether the instance's environment gets the objects that have no route.
func (v *View) IsDefault() bool { return v.self != "" && v.self == v.defaultEnvironment }
