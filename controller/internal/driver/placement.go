package driver

import (
	"slices"

	"envshard.dev/envshard/internal/protocol/format"
)

// maxUnsharded keeps the report small enough for a Lease. Some operators add a Runnable for each object.
const maxUnsharded = 100

// NoteUnsharded adds a Runnable that the library does not shard to the start-up report.
func (in *Instance) NoteUnsharded(name string, placement format.Placement) {
	c := format.Controller{Name: name, Placement: placement}
	if known := in.unsharded.All(); len(known) < maxUnsharded && !slices.Contains(known, c) {
		in.unsharded.Add(c)
		in.placementChanged()
	}
}

func (d *Driver) placement() format.Controller {
	return format.Controller{Placement: format.ByClaim, Kind: d.Profile()}
}

func (f *Follower) placement() format.Controller {
	if f.root == nil {
		return format.Controller{Placement: format.ByPartition, Kind: f.kind.Profile()}
	}
	return format.Controller{Placement: format.ByRoot, Kind: f.kind.Profile(), Root: f.root.Profile(), CustomRoot: f.find != nil}
}

// placementChanged says what runs where, in the log and for "envshard status". It does
// nothing until the instance has started, or if nothing has changed.
func (in *Instance) placementChanged() {
	in.placementMu.Lock()
	defer in.placementMu.Unlock()
	if in.published != nil {
		in.publishPlacement()
	}
}

// publishPlacement needs placementMu.
func (in *Instance) publishPlacement() {
	var kinds []format.Kind
	for _, d := range in.registry.drivers.All() {
		// A kind whose controllers have stopped stays, since its claims do.
		if kind := d.Profile(); kind != (format.Kind{}) {
			d.mu.Lock()
			kind.Finalized = d.rules.Finalizers != 0
			d.mu.Unlock()
			kinds = append(kinds, kind)
		}
	}
	controllers := []format.Controller{}
	for _, disp := range in.registry.dispatchers.All() {
		if c := disp.placer.placement(); disp.atStart || disp.run.Load() != nil {
			c.Name = disp.name
			controllers = append(controllers, c)
		}
	}
	controllers = append(controllers, in.unsharded.All()...)
	in.deps.Member.Describe(kinds, controllers)
	if in.published != nil && slices.Equal(controllers, in.published) {
		return
	}
	in.published = controllers
	names := map[format.Placement][]string{}
	for _, c := range controllers {
		if c.Placement == format.ByRoot {
			c.Name += " follows " + c.Root.Kind
		}
		names[c.Placement] = append(names[c.Placement], c.Name)
	}
	in.deps.Log.Info("Placed the controllers", "claimed", names[format.ByClaim], "following", names[format.ByRoot],
		"unclaimed", names[format.ByPartition], "leaderOnly", names[format.OnLeader], "everyInstance", names[format.Everywhere])
}
