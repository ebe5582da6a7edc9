package steward

import (
	"context"
	"errors"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/controller/internal/scope"
	"envshard.dev/envshard/lease"
	"envshard.dev/envshard/observability"
	"envshard.dev/envshard/sharding"
)

var errUnclaimed = errors.New("this copy of the object lacks the instance's claim: somebody overwrote it, or the cache is behind")

// A call is one reconcile, and its context.
type call struct {
	context.Context
	controller *Controller
	entry      *entry
	tenancy    *tenancy
	pass       *sharding.Pass
	scope      *scope.Scope
	span       observability.Span
	began      lease.Instant
	departed   bool
	lost       []lostChild
	// version is the steward's when the call began. It may trail the cache's,
	// and stands in the span only until the reconcile reads the object.
	version string
}

type callKey struct{}

func (c *call) Value(key any) any {
	switch key.(type) {
	case callKey:
		return c
	case scope.Key:
		return c.scope
	}
	return c.Context.Value(key)
}

func callFrom(ctx context.Context) *call {
	c, _ := ctx.Value(callKey{}).(*call)
	return c
}

// named reports whether an object has the name of the call's own. The call is
// nil outside a reconcile.
func (c *call) named(object client.Object) bool {
	return c != nil && client.ObjectKeyFromObject(object) == c.entry.key
}

// saw takes what a Get is about to return. The call's own object can be newer
// than any that the steward has heard of, and so may have lost the claim before
// the steward has cancelled the call.
func (c *call) saw(object client.Object) error {
	if !c.named(object) || object.GetUID() != c.tenancy.uid {
		return nil
	}
	if !c.controller.steward.claimed(object) {
		return errUnclaimed
	}
	c.span.Saw(object.GetResourceVersion())
	return nil
}
