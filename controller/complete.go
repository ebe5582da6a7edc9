package controller

import (
	"context"
	"errors"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	ctrlcontroller "sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"envshard.dev/envshard/controller/internal/driver"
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
	chosen := kindOptions{shape: driver.Shape{Object: object}}
	for _, option := range options {
		if option != nil {
			option(&chosen)
		}
	}
	m, ok := mgr.(controllerBuilder)
	switch shape := chosen.shape; {
	case !ok:
		return nil, errors.New("a sharded controller needs a manager from controller.Options.NewManager")
	case build == nil || reconciler == nil:
		return nil, errors.New("a sharded controller needs a function to build it and a reconciler, and got nil")
	case (chosen.follows && shape.Root == nil) || slices.Contains(shape.Children, nil) || slices.Contains(shape.Forwarded, nil):
		return nil, errors.New("the root of Follows, a kind of Children or the source of Forward is nil")
	}
	hooks := driver.Hooks{Ordinary: reconciler}
	if l, ok := reconciler.(hooked); ok {
		var err error
		if hooks, err = l.hooks(object); err != nil {
			return nil, err
		}
	}
	if err := chosen.shape.Check(hooks); err != nil {
		return nil, err
	}
	return m.buildController(hooks, build, chosen.shape)
}

// A controllerBuilder is a manager from [Options.NewManager]: an instance's, or a shadow's.
type controllerBuilder interface {
	buildController(driver.Hooks, func(reconcile.Reconciler) (ctrlcontroller.Controller, error), driver.Shape) (ctrlcontroller.Controller, error)
}

func (m *shardedManager) buildController(hooks driver.Hooks, build func(reconcile.Reconciler) (ctrlcontroller.Controller, error), shape driver.Shape) (_ ctrlcontroller.Controller, err error) {
	dispatcher := m.instance.NewDispatcher(hooks)
	m.building.Lock()
	defer m.building.Unlock()
	// build may add the controller to the manager, which would take it for a singleton.
	var built ctrlcontroller.Controller
	added := m.intercept(func() { built, err = build(dispatcher) })
	dispatcher.Unmanaged = true
	for _, runnable := range added {
		// If the builder failed after adding it, it is not returned, and must not run.
		if fields := m.inspector.fields(runnable); sameRunnable(runnable, built) || (fields != nil && *fields.reconciler == dispatcher) {
			dispatcher.Unmanaged = false
		} else {
			err = errors.Join(err, m.Add(runnable))
		}
	}
	if err != nil {
		return nil, err
	} else if built == nil {
		return nil, errors.New("the function given to controller.Build must return the controller, and returned nil")
	}
	dispatcher.Name, _ = m.inspector.name(built)
	// A controller of another make keeps its queue, so it counts every request, and most triggers
	// are unknown. Its sources must be watched through the controller that Build returns.
	if fields := m.inspector.fields(built); fields != nil {
		dispatcher.SetWorkers(fields.workers)
		for i, s := range fields.sources {
			fields.sources[i] = dispatcher.Source(s)
		}
		newQueue, direct := *fields.newQueue, *fields.reconciler == dispatcher
		*fields.newQueue = func(name string, l limiter) queue {
			return dispatcher.WrapQueue(newQueue(name, dispatcher.WrapLimiter(l)), direct)
		}
	}
	place := func() error {
		err := m.instance.Add(dispatcher, shape, m.started)
		for _, source := range shape.Forwarded {
			err = errors.Join(err, built.Watch(dispatcher.Source(source)))
		}
		if err != nil {
			return err
		}
		return built.Watch(dispatcher)
	}
	if !m.started && m.instance.GetsCopies(shape) {
		m.unplaced = append(m.unplaced, place)
	} else if err := place(); err != nil {
		return nil, err
	}
	sharded := shardedController{built, dispatcher}
	if dispatcher.Unmanaged {
		return sharded, nil
	}
	return sharded, m.Manager.Add(sharded)
}

// A shardedController has no NeedLeaderElection. The embedded manager, whose own
// election is off, therefore starts it at once and stops it after the drain.
type shardedController struct {
	ctrlcontroller.Controller
	dispatcher *driver.Dispatcher
}

func (c shardedController) Watch(s source.Source) error {
	return c.Controller.Watch(c.dispatcher.Source(s))
}

func (c shardedController) Start(ctx context.Context) error {
	return c.Controller.Start(c.dispatcher.InController(ctx))
}
