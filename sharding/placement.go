package sharding

import (
	"fmt"
	"slices"

	"envshard.dev/envshard/lease"
)

// Two versions that place a controller in different ways do not keep each other out: one would
// reconcile everything on its leader, say, while the other claims the same objects. So an instance
// works only while it agrees with those that are at work, in its own environment and in the
// default one. In a rolling update the new version waits, and takes over from the last old instance.

// placementClash says why the member must not work beside those that do, or returns "".
func (m *Member) placementClash(now lease.Instant) string {
	own := m.ownEnvironment()
	for _, e := range [...]*environment{own, m.roster.environment(m.view.defaultEnvironment)} {
		atWork := func(i *instance) bool {
			return i.id != m.id && e.inTable(i) && (i.State(now) == lease.Live || i.State(now) == lease.Vanished)
		}
		if e == nil || !slices.ContainsFunc(e.instances, atWork) {
			continue
		}
		ours, theirs := m.profile.Load().Controllers, e.record.Profile.Controllers
		if name, found := clash(ours, theirs, e == own && m.phase == joining); found {
			return fmt.Sprintf("the instances of %q place the controller %q in another way", e.name, name)
		}
	}
	return ""
}

// clash names a controller that two versions place in different ways. With renamed, it also takes
// one that runs on the leader in only one version, and one that is sharded in only the other, for the same.
func clash(ours, theirs []Controller, renamed bool) (name string, found bool) {
	if slices.Equal(ours, theirs) {
		return "", false
	}
	for _, a := range ours {
		if a.Placement == Everywhere || slices.ContainsFunc(theirs, a.placedAs) {
			continue
		}
		for _, b := range theirs {
			if b.Placement == Everywhere || slices.ContainsFunc(ours, b.placedAs) {
				continue
			}
			if a.Name == b.Name || (a.Kind.Kind != "" && a.Kind.is(b.Kind)) || (renamed && (a.Placement == OnLeader) != (b.Placement == OnLeader)) {
				return a.Name, true
			}
		}
	}
	return "", false
}

// placedAs reports whether two controllers give the same work to the same instances.
func (c Controller) placedAs(other Controller) bool {
	return c.Placement == other.Placement && c.Kind.is(other.Kind) && c.Root.is(other.Root) && c.CustomRoot == other.CustomRoot &&
		(c.Name == other.Name || c.Kind.Kind != "")
}

func (k Kind) is(other Kind) bool { return k.Group == other.Group && k.Kind == other.Kind }
