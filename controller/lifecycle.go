package controller

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"envshard.dev/envshard/controller/internal/spec"
)

// A Finalizer cleans up before its object goes. Having this method is what puts
// the operator's finalizer on the kind, before the first Reconcile.
type Finalizer[T client.Object] interface {
	// Finalize takes the place of Reconcile for a terminating object. It is done
	// when it returns a zero Result and no error, and is given up at once on a
	// [reconcile.TerminalError]. It may run again after a crash or a handover,
	// and for an object that was never reconciled.
	Finalize(ctx context.Context, object T) (reconcile.Result, error)
}

// A Deleter hears that its object is gone. It needs no finalizer, and so cannot
// survive a crash: use it for what lives in memory, and a [Finalizer] for the rest.
type Deleter[T client.Object] interface {
	// Deleted is called on the last owner alone, with the last known state, and
	// is retried with backoff. A new object of the same name waits for it.
	Deleted(ctx context.Context, last T) error
}

// A Releaser hears that an object has gone to another instance, or will.
type Releaser[T client.Object] interface {
	// Released is called after the object's last reconcile here, in place of
	// Deleted. It is for what lives in memory. The next owner may be waiting, so
	// it should be quick; and it must not write, since after a lost Lease the
	// next owner may have begun.
	Released(ctx context.Context, last T)
}

// Lifecycle adapts a reconciler of objects for [Complete], to which the result
// must be passed as it is. The reconciler may also be a [Finalizer], a [Deleter]
// and a [Releaser].
func Lifecycle[T client.Object](reconciler reconcile.ObjectReconciler[T]) reconcile.Reconciler {
	return lifecycle[T]{reconciler}
}

type lifecycle[T client.Object] struct {
	reconciler reconcile.ObjectReconciler[T]
}

// hooked is a lifecycle of any type.
type hooked interface {
	hooks(example client.Object) (spec.Hooks, error)
}

func (lifecycle[T]) Reconcile(context.Context, reconcile.Request) (reconcile.Result, error) {
	return reconcile.Result{}, reconcile.TerminalError(errors.New("the result of controller.Lifecycle must be passed to controller.Complete, unwrapped"))
}

func (l lifecycle[T]) hooks(example client.Object) (spec.Hooks, error) {
	if l.reconciler == nil {
		return spec.Hooks{}, errors.New("controller.Lifecycle needs a reconciler, and got nil")
	}
	if _, ok := example.(T); !ok {
		return spec.Hooks{}, fmt.Errorf("the reconciler takes a %s, so pass controller.Complete one of those, not a %T", reflect.TypeFor[T](), example)
	}
	// Every object that the driver passes is a copy of the example's type.
	typed := func(object client.Object) T { t, _ := object.(T); return t }
	hooks := spec.Hooks{Reconcile: func(ctx context.Context, object client.Object) (reconcile.Result, error) {
		return l.reconciler.Reconcile(ctx, typed(object))
	}}
	finalizer, finalizeErr := optional[Finalizer[T]](l.reconciler)
	if finalizer != nil {
		hooks.Finalize = func(ctx context.Context, object client.Object) (reconcile.Result, error) {
			return finalizer.Finalize(ctx, typed(object))
		}
	}
	deleter, deletedErr := optional[Deleter[T]](l.reconciler)
	if deleter != nil {
		hooks.Deleted = func(ctx context.Context, object client.Object) error { return deleter.Deleted(ctx, typed(object)) }
	}
	releaser, releasedErr := optional[Releaser[T]](l.reconciler)
	if releaser != nil {
		hooks.Released = func(ctx context.Context, object client.Object) { releaser.Released(ctx, typed(object)) }
	}
	return hooks, errors.Join(finalizeErr, deletedErr, releasedErr)
}

// optional returns a reconciler as the hook H, if it is one. A near miss is an
// error: a mistyped Finalize would otherwise turn the finalizer off in silence.
func optional[H any, T client.Object](reconciler reconcile.ObjectReconciler[T]) (H, error) {
	hook, ok := reconciler.(H)
	wanted, have := reflect.TypeFor[H]().Method(0), reflect.TypeOf(reconciler)
	if have.Kind() != reflect.Pointer {
		have = reflect.PointerTo(have)
	}
	if _, near := have.MethodByName(wanted.Name); near && !ok {
		return hook, fmt.Errorf("%T has a method %s that the library cannot call: make it a %s, and pass a pointer if its receiver is one", reconciler, wanted.Name, wanted.Type)
	}
	return hook, nil
}
