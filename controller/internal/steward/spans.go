package steward

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/observability"
	"envshard.dev/envshard/sharding"
)

func (k Kind) identify(object client.Object) observability.Object {
	return observability.Object{
		APIVersion: k.GVK.GroupVersion().String(), Kind: k.GVK.Kind,
		Namespace: object.GetNamespace(), Name: object.GetName(), UID: object.GetUID(), ResourceVersion: object.GetResourceVersion(),
	}
}

func (s *Steward) identifyKey(key types.NamespacedName, uid types.UID) observability.Object {
	return observability.Object{APIVersion: s.apiVersion, Kind: s.GVK.Kind, Namespace: key.Namespace, Name: key.Name, UID: uid}
}

func (c *call) identify() observability.Object {
	object := c.controller.steward.identifyKey(c.entry.key, c.tenancy.uid)
	object.ResourceVersion = c.version
	return object
}

func (s *Steward) begin(ctx context.Context, operation observability.Operation, object client.Object, reason, from, to string) (context.Context, observability.Span) {
	return s.Recorder.Begin(ctx, observability.Step{Operation: operation, Object: s.identify(object), Reason: reason, From: from, To: to})
}

func (v visit) beginWrite(ctx context.Context, object client.Object, verdict sharding.Verdict) (context.Context, observability.Span) {
	self := v.Config.Environment
	step := observability.Step{Operation: observability.Repair, Object: v.identify(object), Reason: verdict.Reason}
	switch {
	case verdict.Action == sharding.Release:
		step.Operation, step.From, step.To = observability.Handover, self, verdict.Route.Environment
		v.entry.mu.Lock()
		step.Since = v.entry.leavingSince
		v.entry.mu.Unlock()
	case verdict.Action == sharding.Claim && verdict.Holder != "" && verdict.Holder != self:
		step.Operation, step.From, step.To = observability.Takeover, verdict.Holder, self
	case verdict.Action == sharding.Claim:
		step.Operation, step.To = observability.Claim, self
	}
	return v.Recorder.Begin(ctx, step)
}

// timeHandover starts a handover's clock before its drain. It needs the entry's lock.
func (v visit) timeHandover(verdict sharding.Verdict) {
	if self := v.Config.Environment; verdict.Holder != self || verdict.Route.Environment == self {
		v.entry.leavingSince = time.Time{}
	} else if v.entry.leavingSince.IsZero() {
		v.entry.leavingSince = time.Now()
	}
}
