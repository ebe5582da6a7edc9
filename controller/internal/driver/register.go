package driver

import (
	"errors"
	"fmt"
	"reflect"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/source"
)

// A Shape is what an author has said of a controller.
type Shape struct {
	// Object is nil if the controller's keys name no object.
	Object client.Object
	// Unclaimed says that its objects carry no claim. With Root they go where that
	// does, and Find may say how it is found.
	Unclaimed bool
	Root      client.Object
	Find      func(client.Object) (client.ObjectKey, bool)

	RestoreLabels bool
	Children      []client.Object
	Forwarded     []source.Source
}

// Check refuses a controller that could not be sharded safely, whatever the others are.
func (s Shape) Check(h Hooks) error {
	switch {
	case s.Object == nil && (!s.Unclaimed || s.Root != nil):
		return errors.New("only a controller with Unclaimed can do without an object: pass the one whose names its requests have")
	case !s.Unclaimed:
		return nil
	case h.Finalize != nil || h.Deleted != nil || h.Released != nil:
		return errors.New("with Follows or Unclaimed nothing is kept on or for an object, so Finalize, Deleted and Released would never run: use an ordinary reconciler, or clean up in the root's controller")
	case s.RestoreLabels || s.Children != nil:
		return errors.New("RestoreLabels and Children are for a kind that is claimed: leave them out beside Follows or Unclaimed")
	default:
		return nil
	}
}

// Add puts a controller under the instance. The controller must then watch the dispatcher.
// late says that the manager has started. Calls must not overlap.
func (in *Instance) Add(disp *Dispatcher, shape Shape, late bool) (err error) {
	var kind *Kind
	if shape.Object != nil {
		if kind, err = in.NewKind(shape.Object); err != nil {
			return err
		}
		if shape, err = in.followOriginal(kind, shape, disp.Hooks); err != nil {
			return err
		}
		disp.triggers.Kind = kind.GVK.GroupKind()
		if gk := kind.GVK.GroupKind(); (shape.Unclaimed && in.driverOf(gk) != nil) || (!shape.Unclaimed && in.followerOf(gk) != nil) {
			return fmt.Errorf("one controller of %s would claim its objects and another would not, so two instances could have the same one: give Follows or Unclaimed to all of them, or to none", gk)
		}
	}
	if shape.Unclaimed {
		disp.placer, err = in.addFollower(disp, kind, shape, late)
	} else {
		disp.placer, err = in.addToDriver(disp, kind, shape, late)
	}
	if err != nil {
		return err
	}
	if d, claimed := disp.placer.(*Driver); claimed {
		disp.objectless = newFollower(in, disp, nil, nil)
		disp.objectless.absent = d.Kind
		disp.objectless.attached.set()
		in.followers.add(disp.objectless)
	}
	if late {
		in.narrowAgain()
	}
	disp.early = !late && !disp.Unmanaged
	in.dispatchers.add(disp)
	return nil
}

func (in *Instance) addToDriver(disp *Dispatcher, kind *Kind, shape Shape, late bool) (*Driver, error) {
	d := in.driverOf(kind.GVK.GroupKind())
	first := d == nil
	if first {
		d = in.newDriver(kind)
	} else if d.GVK != kind.GVK || reflect.TypeOf(d.Example) != reflect.TypeOf(kind.Example) {
		// Each type has an informer of its own, and only one is caught up.
		return nil, fmt.Errorf("the controllers of %s must all use one version and Go type, not %T and %T", kind.GVK.GroupKind(), d.Example, kind.Example)
	}
	children := slices.Clip(d.Children)
	for _, object := range shape.Children {
		child, err := in.NewKind(object)
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(children, func(known *Kind) bool { return known.GVK == child.GVK }) {
			children = append(children, child)
		}
	}
	if len(children) > len(d.Children) || (shape.RestoreLabels && !d.rules.RestoreLabels) {
		if late && !first {
			return nil, fmt.Errorf("the controllers of %s have begun without this RestoreLabels or Children: give it to the first of them", kind.GVK.GroupKind())
		}
		d.Children, d.rules.RestoreLabels = children, d.rules.RestoreLabels || shape.RestoreLabels
	}
	if err := d.reserve(disp, late && !first); err != nil {
		return nil, err
	}
	if first {
		in.drivers.add(d)
	}
	return d, nil
}

func (in *Instance) addFollower(disp *Dispatcher, kind *Kind, shape Shape, late bool) (f *Follower, err error) {
	f = newFollower(in, disp, kind, shape.Find)
	if shape.Root != nil {
		if f.root, err = in.NewKind(shape.Root); err != nil {
			return nil, err
		}
	}
	if kind != nil {
		if peer := in.followerOf(kind.GVK.GroupKind()); peer != nil && (peer.root != nil || f.root != nil) && (f.root == nil || !peer.root.is(f.root.GVK.GroupKind())) {
			return nil, fmt.Errorf("the controllers of %s would put its objects in different places, so two instances could have the same one: give each the same Follows, or each Unclaimed", kind.GVK.GroupKind())
		}
	}
	for link := f; link != nil && link.root != nil; link = in.followerOf(link.root.GVK.GroupKind()) {
		if link.root.is(kind.GVK.GroupKind()) {
			return nil, fmt.Errorf("%s would follow itself: the kinds that it follows must end in one that is claimed, or Unclaimed", kind.GVK.GroupKind())
		}
	}
	if late {
		if err := f.checkRoot(); err != nil {
			return nil, err
		}
	}
	in.followers.add(f)
	return f, nil
}

// CheckRoots refuses a follower whose root no instance would ever have.
func (in *Instance) CheckRoots() (err error) {
	for _, f := range in.followers.all() {
		err = errors.Join(err, f.checkRoot())
	}
	return err
}

func (f *Follower) checkRoot() error {
	if f.root == nil || f.sharded(f.root.GVK.GroupKind()) {
		return nil
	}
	return fmt.Errorf("%s follows %s, which has no sharded controller: add that one first, or give Follows a function that finds a root which has one",
		f.kind.GVK.GroupKind(), f.root.GVK.GroupKind())
}
