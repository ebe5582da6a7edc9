package shardmanager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"runtime/debug"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	ctrlcontroller "sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"
)

// This file has all of the library's reflection into controller-runtime. A builder returns a
// controller of an internal type, and no method or hook reaches its name, reconciler, queue or sources.

type (
	queue        = workqueue.TypedRateLimitingInterface[reconcile.Request]
	limiter      = workqueue.TypedRateLimiter[reconcile.Request]
	newQueueFunc = func(string, limiter) queue
)

// readYourWritesField is a *bool in client.CacheOptions, from controller-runtime 0.25 on.
const readYourWritesField = "EnableReadYourWritesConsistency"

// An inspector reaches into the controllers of the controller-runtime that the program is built with.
type inspector struct {
	// controller is the pointer type of a controller of reconcile.Requests. Its fields have been checked.
	controller reflect.Type
}

// newInspector fails if a field is not as the library expects. An instance that went on without
// one would lose a channel's events, or let a controller on the leader run through a lapse.
func newInspector() (inspector, error) {
	sample, err := ctrlcontroller.NewUnmanaged("sample", ctrlcontroller.Options{
		SkipNameValidation: new(true),
		Reconciler:         reconcile.Func(func(context.Context, reconcile.Request) (reconcile.Result, error) { return reconcile.Result{}, nil }),
	})
	if err != nil {
		return inspector{}, err
	}
	build, _ := debug.ReadBuildInfo()
	return inspector{reflect.TypeOf(sample)}, checkFields(reflect.TypeOf(sample), reflect.TypeFor[client.CacheOptions](), build)
}

// checkFields names the versions in its error. build may be nil.
func checkFields(controller, cacheOptions reflect.Type, build *debug.BuildInfo) error {
	var errs []error
	expect := func(in reflect.Type, name string, want reflect.Type) {
		if field, ok := in.FieldByName(name); !ok {
			errs = append(errs, fmt.Errorf("%s has no field %s", in, name))
		} else if field.Type != want {
			errs = append(errs, fmt.Errorf("the field %s of %s is a %s, not a %s", name, in, field.Type, want))
		}
	}
	if controller.Kind() == reflect.Pointer && controller.Elem().Kind() == reflect.Struct {
		expect(controller.Elem(), "Name", reflect.TypeFor[string]())
		expect(controller.Elem(), "MaxConcurrentReconciles", reflect.TypeFor[int]())
		expect(controller.Elem(), "Do", reflect.TypeFor[reconcile.Reconciler]())
		expect(controller.Elem(), "NewQueue", reflect.TypeFor[newQueueFunc]())
		expect(controller.Elem(), "startWatches", reflect.TypeFor[[]source.Source]())
	} else {
		errs = append(errs, fmt.Errorf("a controller is a %s, not a pointer to a struct", controller))
	}
	if _, ok := cacheOptions.FieldByName(readYourWritesField); ok {
		expect(cacheOptions, readYourWritesField, reflect.TypeFor[*bool]())
	}
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("envshard %s cannot work with controller-runtime %s. Upgrade envshard, or go back to an older controller-runtime: %w",
			moduleVersion(build, "envshard.dev/envshard"), moduleVersion(build, "sigs.k8s.io/controller-runtime"), err)
	}
	return nil
}

func moduleVersion(build *debug.BuildInfo, path string) string {
	if build != nil {
		for _, module := range append([]*debug.Module{&build.Main}, build.Deps...) {
			if module.Path == path {
				return cmp.Or(cmp.Or(module.Replace, module).Version, module.Version)
			}
		}
	}
	return "(version unknown)"
}

// controllerFields points into one controller. It may be written through until that has started.
type controllerFields struct {
	workers    int
	reconciler *reconcile.Reconciler
	newQueue   *newQueueFunc
	// sources are those that the controller has been given so far.
	sources []source.Source
}

// fields returns nil for a Runnable that is not one of controller-runtime's controllers,
// and for one whose requests are of the author's own type.
func (i inspector) fields(runnable manager.Runnable) *controllerFields {
	if reflect.TypeOf(runnable) != i.controller {
		return nil
	}
	c := reflect.ValueOf(runnable).Elem()
	return &controllerFields{
		workers:    *pointerTo[int](c, "MaxConcurrentReconciles"),
		reconciler: pointerTo[reconcile.Reconciler](c, "Do"),
		newQueue:   pointerTo[newQueueFunc](c, "NewQueue"),
		sources:    *pointerTo[[]source.Source](c, "startWatches"),
	}
}

// pointerTo also reaches an unexported field. [checkFields] must have seen that it is a T.
func pointerTo[T any](object reflect.Value, field string) *T {
	return (*T)(object.FieldByName(field).Addr().UnsafePointer())
}

// name returns the name of a controller, whatever the type of its requests. For any other Runnable it returns the type.
func (i inspector) name(runnable manager.Runnable) (name string, isController bool) {
	if value := reflect.Indirect(reflect.ValueOf(runnable)); value.Kind() == reflect.Struct && value.Type().PkgPath() == i.controller.Elem().PkgPath() {
		if field := value.FieldByName("Name"); field.Kind() == reflect.String {
			return field.String(), true
		}
	}
	return fmt.Sprintf("%T", runnable), false
}

// readsItsWrites reports whether a client would wait for its cache to show each of its writes.
func (inspector) readsItsWrites(options *client.CacheOptions) bool {
	if options == nil {
		return false
	}
	field := reflect.ValueOf(*options).FieldByName(readYourWritesField)
	return field.IsValid() && !field.IsNil() && field.Elem().Bool()
}

// withoutReadingItsWrites returns options with which a client would not wait.
func (i inspector) withoutReadingItsWrites(options *client.CacheOptions) *client.CacheOptions {
	if i.readsItsWrites(options) {
		options = new(*options)
		*pointerTo[*bool](reflect.ValueOf(options).Elem(), readYourWritesField) = new(false)
	}
	return options
}

// sameRunnable does not panic on a func, as == would.
func sameRunnable(a, b manager.Runnable) bool { return reflect.ValueOf(a).Comparable() && a == b }
