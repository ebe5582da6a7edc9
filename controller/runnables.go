package controller

import (
	"errors"
	"fmt"
	"reflect"
	"strings"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"envshard.dev/envshard/controller/internal/ownership"
	"envshard.dev/envshard/sharding"
)

// Add holds back a Runnable that needs leader election until this instance leads
// the default environment. The embedded manager would start it at once.
func (m *shardedManager) Add(runnable manager.Runnable) error {
	if m.intercepts(runnable) {
		return nil
	}
	name, isController := nameOf(runnable)
	if isSingleton(runnable) {
		m.instance.NoteUnsharded(name, sharding.OnLeader)
		wrapOnLeader(runnable, name, m.instance)
		m.singletons.add(runnable)
		return nil
	}
	if isController {
		m.instance.NoteUnsharded(name, sharding.Everywhere)
	}
	return m.Manager.Add(runnable)
}

// intercept returns the Runnables that are added while do runs, in place of adding them.
func (m *shardedManager) intercept(do func()) (added []manager.Runnable) {
	collectIn := func(list *[]manager.Runnable) {
		m.adding.Lock()
		defer m.adding.Unlock()
		m.intercepted = list
	}
	collectIn(&added)
	defer collectIn(nil)
	do()
	return
}

func (m *shardedManager) intercepts(runnable manager.Runnable) bool {
	m.adding.Lock()
	defer m.adding.Unlock()
	if m.intercepted != nil {
		*m.intercepted = append(*m.intercepted, runnable)
	}
	return m.intercepted != nil
}

// sameRunnable does not panic on a func, as == would.
func sameRunnable(a, b manager.Runnable) bool { return reflect.ValueOf(a).Comparable() && a == b }

// controllerField returns a field of one of controller-runtime's controllers, or the
// zero Value. Their type is internal, and has no method that says what people ask.
func controllerField(runnable manager.Runnable, name string) reflect.Value {
	if value := reflect.Indirect(reflect.ValueOf(runnable)); value.IsValid() && strings.HasSuffix(value.Type().PkgPath(), "pkg/internal/controller") {
		return value.FieldByName(name)
	}
	return reflect.Value{}
}

type (
	queue   = workqueue.TypedRateLimitingInterface[reconcile.Request]
	limiter = workqueue.TypedRateLimiter[reconcile.Request]
)

// wrapOnLeader puts an [ownership.OnLeader] in front of a controller's reconciler. It leaves any other Runnable alone.
func wrapOnLeader(controller manager.Runnable, name string, in *ownership.Instance) {
	field, do := controllerField(controller, "NewQueue"), controllerField(controller, "Do")
	if !field.CanSet() || !do.CanSet() {
		return
	}
	newQueue, _ := reflect.TypeAssert[func(string, limiter) queue](field)
	if inner, ok := reflect.TypeAssert[reconcile.Reconciler](do); ok && newQueue != nil {
		wrapper := in.NewOnLeader(name, inner)
		do.Set(reflect.ValueOf(wrapper))
		field.Set(reflect.ValueOf(func(name string, l limiter) queue { return newQueue(name, wrapper.WrapLimiter(l)) }))
	}
}

// wrapQueue puts the gate in front of the queue that a controller will make. One of
// another make keeps its queue: it then counts every request, and most triggers are unknown.
func wrapQueue(controller manager.Runnable, gate *ownership.Gate) {
	field, do := controllerField(controller, "NewQueue"), controllerField(controller, "Do")
	if !field.CanSet() || !do.IsValid() {
		return
	}
	if newQueue, ok := reflect.TypeAssert[func(string, limiter) queue](field); ok && newQueue != nil {
		direct := do.Equal(reflect.ValueOf(gate))
		field.Set(reflect.ValueOf(func(name string, l limiter) queue { return gate.WrapQueue(newQueue(name, gate.WrapLimiter(l)), direct) }))
	}
}

// nameOf returns a controller's name, or else the Runnable's type.
func nameOf(runnable manager.Runnable) (name string, isController bool) {
	if field := controllerField(runnable, "Name"); field.Kind() == reflect.String {
		return field.String(), true
	}
	return fmt.Sprintf("%T", runnable), false
}

// wrapSources lets the gate see the sources that a controller has been given so far.
func wrapSources(controller manager.Runnable, gate *ownership.Gate) error {
	field := controllerField(controller, "startWatches")
	if _, known := nameOf(controller); !known {
		return nil // The sources of another make are watched through the controller that Build returns.
	}
	if !field.IsValid() || field.Type() != reflect.TypeFor[[]source.Source]() {
		return errors.New("cannot find a controller's sources in this version of controller-runtime, so a channel's events could be lost: upgrade envshard")
	}
	sources := *(*[]source.Source)(field.Addr().UnsafePointer())
	for i := range sources {
		sources[i] = gate.Source(sources[i])
	}
	return nil
}

// wrapReconciler puts something in front of a controller's reconciler. It reports false for any other Runnable.
func wrapReconciler(runnable manager.Runnable, wrap func(reconcile.Reconciler) reconcile.Reconciler) bool {
	field := controllerField(runnable, "Do")
	if !field.CanSet() {
		return false
	}
	next, ok := reflect.TypeAssert[reconcile.Reconciler](field)
	if ok && next != nil {
		field.Set(reflect.ValueOf(wrap(next)))
	}
	return ok
}
