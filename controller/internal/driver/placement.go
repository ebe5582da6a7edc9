package driver

import (
	"slices"

	"envshard.dev/envshard/sharding"
)

// maxUnsharded keeps the report small enough for a Lease. Some operators add a Runnable for each object.
const maxUnsharded = 100

// NoteUnsharded adds a Runnable that the library does not shard to the start-up report.
func (in *Instance) NoteUnsharded(name string, placement sharding.Placement) {
	c := sharding.Controller{Name: name, Placement: placement}
	if known := in.unsharded.all(); len(known) < maxUnsharded && !slices.Contains(known, c) {
		in.unsharded.add(c)
		in.describe()
	}
}

func (d *Driver) placement() sharding.Controller {
	return sharding.Controller{Placement: sharding.ByClaim, Kind: d.profile()}
}

func (f *Follower) placement() sharding.Controller {
	if f.root == nil {
		return sharding.Controller{Placement: sharding.ByPartition, Kind: f.kind.profile()}
	}
	return sharding.Controller{Placement: sharding.ByRoot, Kind: f.kind.profile(), Root: f.root.profile(), CustomRoot: f.find != nil}
}

// describe says what runs where, in the log and for "envshard status". It does
// nothing until the instance has started, or if nothing has changed.
func (in *Instance) describe() {
	in.describeMu.Lock()
	defer in.describeMu.Unlock()
	if in.described != nil {
		in.announce()
	}
}

// announce needs describeMu.
func (in *Instance) announce() {
	var kinds []sharding.Kind
	for _, d := range in.drivers.all() {
		// A kind whose controllers have stopped stays, since its claims do.
		if kind := d.profile(); kind != (sharding.Kind{}) {
			d.mu.Lock()
			kind.Finalized = d.rules.Finalizers != 0
			d.mu.Unlock()
			kinds = append(kinds, kind)
		}
	}
	controllers := []sharding.Controller{}
	for _, disp := range in.dispatchers.all() {
		if c := disp.placer.placement(); disp.early || disp.run.Load() != nil {
			c.Name = disp.Name
			controllers = append(controllers, c)
		}
	}
	controllers = append(controllers, in.unsharded.all()...)
	in.Member.Describe(kinds, controllers)
	if in.described != nil && slices.Equal(controllers, in.described) {
		return
	}
	in.described = controllers
	names := map[sharding.Placement][]string{}
	for _, c := range controllers {
		if c.Placement == sharding.ByRoot {
			c.Name += " follows " + c.Root.Kind
		}
		names[c.Placement] = append(names[c.Placement], c.Name)
	}
	in.Log.Info("Placed the controllers", "claimed", names[sharding.ByClaim], "following", names[sharding.ByRoot],
		"unclaimed", names[sharding.ByPartition], "leaderOnly", names[sharding.OnLeader], "everyInstance", names[sharding.Everywhere])
}
