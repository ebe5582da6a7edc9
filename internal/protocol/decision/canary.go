package decision

import (
	"slices"

	"github.com/cespare/xxhash/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/roster"
	"envshard.dev/envshard/lease"
)

// This file says which objects are a canary's. Package rollout decides on its percentage.

// A canaryView is the stored canary, and how much of it is in effect. Its zero value picks no object.
type canaryView struct {
	roster.StoredCanary
	// eligible says that the canary could have objects. If so, percent is the stored one.
	eligible bool
	percent  int
	// byNamespace keeps a namespace whole, as the canary's way to partition promises.
	byNamespace bool
	// kinds are those that the canary reconciles, and theirs the default's. It gets only
	// the kinds that both have: nobody could take back an object of a kind that it has added.
	kinds, theirs []format.Kind
}

// canaryInEffect picks no object unless every instance of both environments would pick
// the same ones. Otherwise one would let go of an object that the other does not claim.
func canaryInEffect(r *roster.Roster, defaultEnvironment string, now lease.Instant) canaryView {
	view := canaryView{StoredCanary: *r.StoredCanary()}
	e := r.Environment(view.Environment)
	if !view.Active() || e == nil || e.Name == defaultEnvironment || e.Presence(now) != roster.Running {
		return view
	}
	d := r.Environment(defaultEnvironment)
	tooOld := func(i *roster.InstanceLease) bool {
		return i.AtWork(now) && !slices.Contains(i.Data.Can, format.CanRollOut)
	}
	if slices.ContainsFunc(e.Instances, tooOld) || (d != nil && slices.ContainsFunc(d.Instances, tooOld)) {
		// The release before this one knows neither scopes nor builds. It sees a canary with a scope at 0.
		view.eligible = view.Scope == nil
	} else {
		view.eligible = !slices.ContainsFunc(e.Instances, func(i *roster.InstanceLease) bool { return i.AtWork(now) && !view.Admits(i.Data.BuildID()) })
	}
	if view.eligible {
		view.percent, view.byNamespace, view.kinds, view.theirs = view.Percent, e.Data.Profile.ByNamespace, e.Data.Profile.Kinds, e.Data.Profile.Kinds
		if d != nil {
			view.theirs = d.Data.Profile.Kinds
		}
	}
	return view
}

func (c *canaryView) equal(other *canaryView) bool {
	return c.Lease.Version == other.Lease.Version && c.eligible == other.eligible && c.byNamespace == other.byNamespace &&
		slices.Equal(c.kinds, other.kinds) && slices.Equal(c.theirs, other.theirs)
}

// picks reports whether an object that has no route is the canary's. Each has a fixed rank
// from 0 to 99, so a higher percentage only adds objects. The rank is from the upper half
// of the hash whose lowest byte is the partition, so the canary's replicas get even shares.
func (c *canaryView) picks(o Object, defaultEnvironment string) bool {
	if c.percent == 0 {
		return false
	}
	var digest xxhash.Digest
	digest.Reset()
	namespace := o.Meta.GetNamespace()
	_, _ = digest.WriteString(namespace)
	if !c.byNamespace || namespace == "" {
		_, _ = digest.WriteString("/")
		_, _ = digest.WriteString(o.Meta.GetName())
	}
	if int(digest.Sum64()>>32%100) >= c.percent || (c.Scope != nil && !c.Scope.Matches(o.Kind, o.Meta)) {
		return false
	}
	// An object that is known to crash its owner would condemn any canary.
	if pause, _ := format.ParsePause(o.annotation(o.Keys.Pause())); pause.Quarantine.Environment == defaultEnvironment {
		return false
	}
	same := func(k format.Kind) bool { return k.Group == o.Kind.Group && k.Kind == o.Kind.Kind }
	return o.Kind == metav1.GroupKind{} || (slices.ContainsFunc(c.kinds, same) && slices.ContainsFunc(c.theirs, same))
}

// Canary returns the canary that gets objects now. It is zero while the one that is asked for
// has no working instance, runs another build, or meets an instance that is too old for it.
func (v *View) Canary() format.Canary {
	if v.canary.percent == 0 {
		return format.Canary{}
	}
	return v.canary.Canary
}

// Rollout returns the canary that is asked for, in effect or not, and the version of its Lease.
func (v *View) Rollout() (_ format.Canary, version string) {
	return v.canary.Canary, v.canary.Lease.Version
}

// AtPercent returns the view as it would be if the canary had another percentage.
func (v *View) AtPercent(percent int) *View {
	other := *v
	if other.canary.eligible {
		other.canary.percent = percent
	}
	return &other
}
