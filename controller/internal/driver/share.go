package driver

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"envshard.dev/envshard/controller/internal/engine"
	"envshard.dev/envshard/controller/internal/feed"
	"envshard.dev/envshard/sharding"
)

// A share is the instance's part of the objects, as far as its caches are concerned.
type share struct {
	view *sharding.View
	// worked says that some view has let the instance work.
	worked bool
	engine.Share
	// grown is a moment after partitions last arrived, or an environment left.
	grown feed.Mark
	// whole has the kinds that something watches which is not sharded.
	whole []schema.GroupKind
	// held counts the objects that the instance has, by partition.
	held [256]int
}

// Refresh brings the caches' selectors up to date with the latest view. It
// returns a moment after the last write by whoever had the instance's share before.
func (in *Instance) Refresh() feed.Mark {
	in.shareMu.Lock()
	defer in.shareMu.Unlock()
	s, view := &in.share, in.Member.View()
	if view == s.view {
		return s.grown
	}
	grown, stale := s.Update(view)
	if stale {
		// The mark comes before the selectors, so that their list counts as catching up.
		s.grown = in.Feeds.Mark()
	}
	for _, d := range in.drivers.all() {
		if grown {
			signal(d.sweeps)
		}
	}
	if view.Ready() == nil {
		// Anything may have happened to the cluster while the instance could not work.
		if s.worked && s.view.Ready() != nil {
			in.Feeds.Verify(in.Log)
		}
		s.worked = true
	}
	s.view = view
	in.narrow()
	return s.grown
}

// lastOwnerEnded returns a moment after all that an object's last owner wrote.
// The earlier it is, the likelier that the caches have passed it with no list.
func (d *Driver) lastOwnerEnded(how engine.Acquired) feed.Mark {
	switch grown := d.Refresh(); {
	case !how.Claimed:
		return grown
	case how.SeenClaimed, d.Partitioned && len(d.Member.View().Environments(sharding.Staffed)) > 1:
		// A partitioned cache cannot tell a new object from one that was just handed over.
		return d.Feeds.Mark()
	default:
		// No copy had a claim, so it is new. But a list can skip versions, and an
		// earlier owner may have come and gone in those.
		return max(grown, d.Feeds.Listed(d.Example))
	}
}

// narrowAgain brings the selectors up to date with a controller that has come late.
func (in *Instance) narrowAgain() {
	in.shareMu.Lock()
	defer in.shareMu.Unlock()
	in.narrow()
}

// keepWhole makes a Partitioned cache keep all of a kind. Code that is not sharded needs every event.
func (in *Instance) keepWhole(kind schema.GroupKind) {
	in.shareMu.Lock()
	defer in.shareMu.Unlock()
	if in.Partitioned && !slices.Contains(in.share.whole, kind) {
		if in.share.whole = append(in.share.whole, kind); in.share.view != nil {
			in.narrow()
		}
	}
}

func (in *Instance) countHeld(p sharding.Partition, delta int) {
	in.shareMu.Lock()
	defer in.shareMu.Unlock()
	before := in.share.held[p]
	if in.share.held[p] += delta; !in.Config.IsDefault() && (before == 0 || before+delta == 0) {
		in.narrow()
	}
}

// narrow gives a partitioned cache its selectors. They all use notin, which
// also matches objects that have no such label: the ownerless. It needs shareMu.
func (in *Instance) narrow() {
	if !in.Partitioned {
		return
	}
	view := in.share.view
	others := in.partitionSelector(func(p sharding.Partition) bool { return !view.Retained().Has(p) })
	// Children have no holder label, because a handover would have to write
	// them. An environment that borrows takes only the partitions that it needs.
	// The default environment keeps the others' objects too. It must see one lose its marks, or
	// it would take that for a new object, and it must see one go, to take up its followers.
	claimed, unneeded := others, others
	if !in.Config.IsDefault() {
		claimed = strings.Trim(others+","+in.environmentSelector(view), ",")
		unneeded = in.partitionSelector(func(p sharding.Partition) bool { return in.share.held[p] == 0 })
	}
	narrow := func(kind schema.GroupKind, selector string) {
		if !slices.Contains(in.share.whole, kind) {
			in.Feeds.Narrow(kind, selector)
		} else if in.Feeds.Narrowed(kind) {
			in.Feeds.Narrow(kind, "")
		}
	}
	for _, d := range in.drivers.all() {
		narrow(d.GVK.GroupKind(), claimed)
		for _, child := range d.Children {
			switch kind := child.GVK.GroupKind(); {
			case !in.sharded(kind):
				narrow(kind, unneeded)
			case in.driverOf(kind) == nil && in.Feeds.Narrowed(kind):
				// A follower has come late, and needs the whole kind.
				in.Feeds.Narrow(kind, "")
			}
		}
	}
}

func (in *Instance) partitionSelector(exclude func(sharding.Partition) bool) string {
	var names []string
	for p := range (sharding.Set{}).Complement().All() {
		if exclude(p) {
			names = append(names, p.String())
		}
	}
	return notIn(in.Config.Profile.Keys.Partition, names)
}

// environmentSelector leaves out what other environments can hand over themselves.
func (in *Instance) environmentSelector(view *sharding.View) string {
	others := slices.DeleteFunc(view.Environments(sharding.Staffed), func(name string) bool { return name == in.Config.Environment })
	return notIn(in.Config.Profile.Keys.Holder, others)
}

func notIn(key string, values []string) string {
	if len(values) == 0 {
		return ""
	}
	return key + " notin (" + strings.Join(values, ",") + ")"
}
