package steward

import (
	"context"

	"envshard.dev/envshard/controller/internal/scope"
	"envshard.dev/envshard/lease"
	"envshard.dev/envshard/sharding"
)

// A call is one reconcile, and its context.
type call struct {
	context.Context
	controller *Controller
	entry      *entry
	tenancy    *tenancy
	pass       *sharding.Pass
	scope      *scope.Scope
	began      lease.Instant
	departed   bool
	lost       []lostChild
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
