package member

import (
	"fmt"
	"slices"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/liveness"
	"envshard.dev/envshard/internal/protocol/roster"
	"envshard.dev/envshard/lease"
)

// Two versions that place a controller in different ways do not keep each other out: one would
// reconcile everything on its leader, say, while the other claims the same objects. So an instance
// works only while it agrees with those that are at work, in its own environment and in the
// default one. In a rolling update the new version waits, and takes over from the last old instance.

// placementClash says why the member must not work beside those that do, or returns "".
func (j *joiner) placementClash(now lease.Instant) string {
	own := j.environment
	for _, e := range [...]*roster.EnvironmentLease{own, j.roster.Environment(j.views.Last().DefaultEnvironment())} {
		atWork := func(i *roster.InstanceLease) bool {
			return i.ID != j.id && e.InTable(i) && (i.State(now) == liveness.Live || i.State(now) == liveness.Vanished)
		}
		if e == nil || !slices.ContainsFunc(e.Instances, atWork) {
			continue
		}
		ours, theirs := j.profile.Load().Controllers, e.Data.Profile.Controllers
		if name, found := clash(ours, theirs, e == own && j.phase == joining); found {
			return fmt.Sprintf("the instances of %q place the controller %q in another way", e.Name, name)
		}
	}
	return ""
}

// clash names a controller that two versions place in different ways. With renamed, it also takes
// one that runs on the leader in only one version, and one that is sharded in only the other, for the same.
func clash(ours, theirs []format.Controller, renamed bool) (name string, found bool) {
	if slices.Equal(ours, theirs) {
		return "", false
	}
	for _, a := range ours {
		if a.Placement == format.Everywhere || hasLike(theirs, a) {
			continue
		}
		for _, b := range theirs {
			if b.Placement == format.Everywhere || hasLike(ours, b) {
				continue
			}
			if a.Name == b.Name || (a.Kind.Kind != "" && a.Kind.Is(b.Kind)) || (renamed && (a.Placement == format.OnLeader) != (b.Placement == format.OnLeader)) {
				return a.Name, true
			}
		}
	}
	return "", false
}

// hasLike reports whether one of the controllers gives the same work to the same instances as c does.
func hasLike(controllers []format.Controller, c format.Controller) bool {
	return slices.ContainsFunc(controllers, func(other format.Controller) bool {
		return c.Placement == other.Placement && c.Kind.Is(other.Kind) && c.Root.Is(other.Root) && c.CustomRoot == other.CustomRoot &&
			(c.Name == other.Name || c.Kind.Kind != "")
	})
}
