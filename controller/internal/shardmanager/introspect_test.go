package shardmanager

import (
	"context"
	"reflect"
	"runtime/debug"
	"strings"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"
	ctrlcontroller "sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"
)

type idle[R comparable] struct{}

func (idle[R]) Reconcile(context.Context, R) (reconcile.Result, error) {
	return reconcile.Result{}, nil
}

func unmanaged[R comparable](t *testing.T, name string) ctrlcontroller.TypedController[R] {
	c, err := ctrlcontroller.NewTypedUnmanaged(name, ctrlcontroller.TypedOptions[R]{Reconciler: idle[R]{}, MaxConcurrentReconciles: 3, SkipNameValidation: new(true)})
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestTheInspectorReachesIntoARealController(t *testing.T) {
	inspect, err := newInspector()
	if err != nil {
		t.Fatal(err)
	}
	c, watched := unmanaged[reconcile.Request](t, "tokens"), &source.Informer{}
	if err := c.Watch(watched); err != nil {
		t.Fatal(err)
	}
	if f := inspect.fields(c); f == nil || f.workers != 3 || *f.reconciler != (idle[reconcile.Request]{}) || *f.newQueue == nil || len(f.sources) != 1 || f.sources[0] != watched {
		t.Errorf("got %+v", f)
	}
	for _, test := range []struct {
		runnable                manager.Runnable
		name                    string
		isController, hasFields bool
	}{
		{c, "tokens", true, true},
		{unmanaged[string](t, "texts"), "texts", true, false},
		{manager.RunnableFunc(nil), "manager.RunnableFunc", false, false},
	} {
		name, isController := inspect.name(test.runnable)
		if hasFields := inspect.fields(test.runnable) != nil; name != test.name || isController != test.isController || hasFields != test.hasFields {
			t.Errorf("%s has the name %q; is a controller: %t; has fields: %t", test.name, name, isController, hasFields)
		}
	}
}

func TestAFieldThatHasChangedIsAnErrorWithTheVersions(t *testing.T) {
	build := &debug.BuildInfo{Deps: []*debug.Module{
		{Path: "envshard.dev/envshard", Version: "v1.2.3"},
		{Path: "sigs.k8s.io/controller-runtime", Version: "v0.24.0", Replace: &debug.Module{Version: "v0.99.0"}},
	}}
	controller, options := reflect.TypeOf(unmanaged[reconcile.Request](t, "tokens")), reflect.TypeFor[client.CacheOptions]()
	// changed returns the real controller's type, with one field of another type or else left out.
	changed := func(name string, to reflect.Type) reflect.Type {
		var fields []reflect.StructField
		for field := range controller.Elem().Fields() {
			if field.Name == name {
				field.Type = to
			}
			if field.Type != nil {
				fields = append(fields, field)
			}
		}
		return reflect.PointerTo(reflect.StructOf(fields))
	}
	expectError := func(controller, options reflect.Type, want string) {
		t.Helper()
		err := checkFields(controller, options, build)
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "envshard v1.2.3 cannot work with controller-runtime v0.99.0") {
			t.Errorf("got %v, want an error with the versions and %q", err, want)
		}
	}
	if err := checkFields(changed("", nil), options, build); err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"Name", "MaxConcurrentReconciles", "Do", "NewQueue", "startWatches"} {
		expectError(changed(name, nil), options, "has no field "+name)
		expectError(changed(name, reflect.TypeFor[float64]()), options, "is a float64")
	}
	expectError(controller.Elem(), options, "not a pointer to a struct")
	expectError(controller, reflect.TypeFor[struct{ EnableReadYourWritesConsistency bool }](), "is a bool, not a *bool")
}
