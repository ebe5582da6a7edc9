package controller

import (
	"errors"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	ctrlcontroller "sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"envshard.dev/envshard/controller/internal/shardmanager"
	"envshard.dev/envshard/controller/internal/spec"
)

// Complete builds a controller that reconciles only the objects that this
// instance owns. It takes the place of the builder's own Complete. The object
// is of the kind that the controller's requests name, which is the one given to
// the builder's For if it has one. mgr is from [Options.NewManager].
//
// The reconciler is an ordinary one, or the result of [Lifecycle]. An ordinary
// one sees an object as not found only if it is deleted, in the instance that
// last had it, or if its key names no object at all.
//
// It may be called after the manager has started, provided that every instance does so.
func Complete(mgr manager.Manager, b *builder.Builder, object client.Object, reconciler reconcile.Reconciler, options ...KindOption) error {
	if b == nil {
		return errors.New("controller.Complete needs a builder, and got nil")
	}
	_, err := Build(mgr, b.Build, object, reconciler, options...)
	return err
}

// Build is [Complete] for a controller that is made in any way, and returns it. build
// must make the controller with the reconciler that it is given, and not start it.
// A builder's Build method is such a function, and so is one that calls
// controller-runtime's controller.New.
//
// One that calls NewUnmanaged gives a controller for the caller to start, and to stop
// again by ending its context. Its objects keep their claims and finalizers meanwhile.
func Build(
	mgr manager.Manager, build func(reconcile.Reconciler) (ctrlcontroller.Controller, error),
	object client.Object, reconciler reconcile.Reconciler, options ...KindOption,
) (ctrlcontroller.Controller, error) {
	chosen := kindOptions{Options: spec.Options{Object: object}}
	for _, option := range options {
		if option != nil {
			option(&chosen)
		}
	}
	m, ok := mgr.(shardmanager.Builder)
	switch {
	case !ok:
		return nil, errors.New("a sharded controller needs a manager from controller.Options.NewManager")
	case build == nil || reconciler == nil:
		return nil, errors.New("a sharded controller needs a function to build it and a reconciler, and got nil")
	case (chosen.follows && chosen.Root == nil) || slices.Contains(chosen.Children, nil) || slices.Contains(chosen.Forwarded, nil):
		return nil, errors.New("the root of Follows, a kind of Children or the source of Forward is nil")
	}
	hooks := spec.Hooks{Ordinary: reconciler}
	if l, ok := reconciler.(hooked); ok {
		var err error
		if hooks, err = l.hooks(object); err != nil {
			return nil, err
		}
	}
	if err := chosen.Validate(hooks); err != nil {
		return nil, err
	}
	return m.BuildController(hooks, build, chosen.Options)
}
