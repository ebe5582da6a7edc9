package shardmanager

import (
	"context"
	"errors"

	ctrlcontroller "sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"envshard.dev/envshard/controller/internal/driver"
	"envshard.dev/envshard/controller/internal/spec"
)

// A BuildFunc makes a controller with the reconciler that it is given.
type BuildFunc = func(reconcile.Reconciler) (ctrlcontroller.Controller, error)

// A Builder is a manager from this package: an instance's, or a shadow's.
type Builder interface {
	// BuildController does the work of controller.Build, whose arguments have been checked.
	BuildController(spec.Hooks, BuildFunc, spec.Options) (ctrlcontroller.Controller, error)
}

// BuildController puts a [driver.Dispatcher] between a new controller and the author's code.
func (m *Manager) BuildController(hooks spec.Hooks, build BuildFunc, options spec.Options) (_ ctrlcontroller.Controller, err error) {
	dispatcher := m.instance.NewDispatcher(hooks)
	m.building.Lock()
	defer m.building.Unlock()
	// build may add the controller to the manager, which would take it for a singleton.
	var built ctrlcontroller.Controller
	added, managed := m.intercept(func() { built, err = build(dispatcher) }), false
	for _, runnable := range added {
		// A builder that fails after adding its controller does not return it. It is
		// recognised by its reconciler, since it must not run either.
		if fields := m.inspector.fields(runnable); sameRunnable(runnable, built) || (fields != nil && *fields.reconciler == dispatcher) {
			managed = true
		} else {
			err = errors.Join(err, m.Add(runnable))
		}
	}
	if err != nil {
		return nil, err
	} else if built == nil {
		return nil, errors.New("the function given to controller.Build must return the controller, and returned nil")
	}
	m.connect(built, dispatcher, managed)

	started := m.started.Load()
	register := func() error {
		err := m.instance.Add(dispatcher, options, started)
		for _, forwarded := range options.Forwarded {
			err = errors.Join(err, built.Watch(dispatcher.Source(forwarded)))
		}
		if err != nil {
			return err
		}
		return built.Watch(dispatcher)
	}
	if !started && m.instance.GetsCopies(options) {
		m.postponed = append(m.postponed, register)
	} else if err := register(); err != nil {
		return nil, err
	}
	sharded := shardedController{built, dispatcher}
	if !managed {
		return sharded, nil
	}
	return sharded, m.Manager.Add(sharded)
}

// connect puts the dispatcher in front of a controller's sources and queue.
func (m *Manager) connect(built ctrlcontroller.Controller, dispatcher *driver.Dispatcher, managed bool) {
	name, _ := m.inspector.name(built)
	fields := m.inspector.fields(built)
	if fields == nil {
		// A controller that is not controller-runtime's keeps its queue. It then counts every request, and most
		// triggers are unknown. Its sources must be watched through the controller that Build returns.
		dispatcher.SetController(name, 0, !managed)
		return
	}
	dispatcher.SetController(name, fields.workers, !managed)
	for i, s := range fields.sources {
		fields.sources[i] = dispatcher.Source(s)
	}
	newQueue, direct := *fields.newQueue, *fields.reconciler == dispatcher
	*fields.newQueue = func(name string, l limiter) queue {
		return dispatcher.WrapQueue(newQueue(name, dispatcher.WrapLimiter(l)), direct)
	}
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
