package driver

import (
	"errors"
	"fmt"
	"reflect"
	"slices"

	"envshard.dev/envshard/controller/internal/kinds"
	"envshard.dev/envshard/controller/internal/spec"
)

// Add puts a controller under the instance. The controller must then watch the dispatcher.
// late says that the manager has started. Calls must not overlap.
func (in *Instance) Add(disp *Dispatcher, options spec.Options, late bool) (err error) {
	var kind *kinds.Kind
	if options.Object != nil {
		if kind, err = in.deps.Store.NewKind(options.Object); err != nil {
			return err
		}
		if options, err = in.followOriginal(kind, options, disp.hooks); err != nil {
			return err
		}
		disp.triggers.Kind = kind.GVK.GroupKind()
		if gk := kind.GVK.GroupKind(); (options.Unclaimed && in.registry.driverOf(gk) != nil) || (!options.Unclaimed && in.registry.followerOf(gk) != nil) {
			return fmt.Errorf("one controller of %s would claim its objects and another would not, so two instances could have the same one: give Follows or Unclaimed to all of them, or to none", gk)
		}
	}
	if options.Unclaimed {
		disp.placer, err = in.addFollower(disp, kind, options, late)
	} else {
		disp.placer, err = in.addToDriver(disp, kind, options, late)
	}
	if err != nil {
		return err
	}
	if d, claimed := disp.placer.(*Driver); claimed {
		disp.objectless = newFollower(in.deps, in.registry, in.unclaimed, disp, nil, nil)
		disp.objectless.absent = d.Kind
		disp.objectless.attached.Set()
		in.registry.followers.Add(disp.objectless)
	}
	if late {
		in.deps.Share.Renarrow()
	}
	disp.atStart = !late && !disp.unmanaged
	in.registry.dispatchers.Add(disp)
	return nil
}

// remove takes out a controller that its author has stopped. The driver of its kind stays.
func (in *Instance) remove(disp *Dispatcher) {
	disp.placer.detach(disp)
	in.registry.followers.Remove(func(f *Follower) bool { return f.dispatcher == disp })
	if f, ok := disp.placer.(*Follower); ok {
		in.deps.Sharded.Unclaimed.Remove(func(kind *kinds.Kind) bool { return kind == f.kind })
	}
	in.registry.dispatchers.Remove(func(other *Dispatcher) bool { return other == disp })
	in.placementChanged()
}

func (in *Instance) addToDriver(disp *Dispatcher, kind *kinds.Kind, options spec.Options, late bool) (*Driver, error) {
	d := in.registry.driverOf(kind.GVK.GroupKind())
	first := d == nil
	if first {
		d = newDriver(in.deps, kind, in.registry, in.tasks, in.routes, in.unclaimed)
	} else if d.GVK != kind.GVK || reflect.TypeOf(d.Example) != reflect.TypeOf(kind.Example) {
		// Each type has an informer of its own, and only one is caught up.
		return nil, fmt.Errorf("the controllers of %s must all use one version and Go type, not %T and %T", kind.GVK.GroupKind(), d.Example, kind.Example)
	}
	children := slices.Clip(d.Children)
	for _, object := range options.Children {
		child, err := in.deps.Store.NewKind(object)
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(children, func(known *kinds.Kind) bool { return known.GVK == child.GVK }) {
			children = append(children, child)
		}
	}
	if len(children) > len(d.Children) || (options.RestoreLabels && !d.rules.RestoreLabels) {
		if late && !first {
			return nil, fmt.Errorf("the controllers of %s have begun without this RestoreLabels or Children: give it to the first of them", kind.GVK.GroupKind())
		}
		d.Children, d.rules.RestoreLabels = children, d.rules.RestoreLabels || options.RestoreLabels
	}
	if err := d.reserve(disp, late && !first); err != nil {
		return nil, err
	}
	if first {
		in.registry.drivers.Add(d)
		in.deps.Sharded.Claimed.Add(d.Claimed)
		in.deps.Share.NotifyGrown(d.sweeps)
	}
	return d, nil
}

func (in *Instance) addFollower(disp *Dispatcher, kind *kinds.Kind, options spec.Options, late bool) (f *Follower, err error) {
	f = newFollower(in.deps, in.registry, in.unclaimed, disp, kind, options.Find)
	if options.Root != nil {
		if f.root, err = in.deps.Store.NewKind(options.Root); err != nil {
			return nil, err
		}
	}
	if kind != nil {
		if peer := in.registry.followerOf(kind.GVK.GroupKind()); peer != nil && (peer.root != nil || f.root != nil) && (f.root == nil || !peer.root.Is(f.root.GVK.GroupKind())) {
			return nil, fmt.Errorf("the controllers of %s would put its objects in different places, so two instances could have the same one: give each the same Follows, or each Unclaimed", kind.GVK.GroupKind())
		}
	}
	for link := f; link != nil && link.root != nil; link = in.registry.followerOf(link.root.GVK.GroupKind()) {
		if link.root.Is(kind.GVK.GroupKind()) {
			return nil, fmt.Errorf("%s would follow itself: the kinds that it follows must end in one that is claimed, or Unclaimed", kind.GVK.GroupKind())
		}
	}
	if late {
		if err := f.checkRoot(); err != nil {
			return nil, err
		}
	}
	if in.registry.followers.Add(f); kind != nil {
		in.deps.Sharded.Unclaimed.Add(kind)
	}
	// For a late controller, a read may be under way that makes no copy, and so would not unpack.
	if f.root != nil && !late && in.deps.Share.Partitioned() && in.deps.Store.MayPack() {
		in.deps.Store.Feeds.Pack(kind.GVK.GroupKind(), kind.Example)
	}
	return f, nil
}

// CheckRoots refuses a follower whose root no instance would ever have.
func (in *Instance) CheckRoots() (err error) {
	for _, f := range in.registry.followers.All() {
		err = errors.Join(err, f.checkRoot())
	}
	return err
}

func (f *Follower) checkRoot() error {
	if f.root == nil || f.Sharded.Has(f.root.GVK.GroupKind()) {
		return nil
	}
	return fmt.Errorf("%s follows %s, which has no sharded controller: add that one first, or give Follows a function that finds a root which has one",
		f.kind.GVK.GroupKind(), f.root.GVK.GroupKind())
}
