package driver

import (
	"context"
	"errors"
	"net/http/httptrace"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/controller/internal/engine"
	"envshard.dev/envshard/controller/internal/kinds"
	"envshard.dev/envshard/internal/protocol/decision"
)

const (
	// A turn is the run of requests to the API server that one object needs. workers is how many
	// turns a driver has under way at once, not counting the slow ones.
	workers = 8
	// A turn that takes longer than slowTurn no longer counts as one of the workers, so that a slow
	// webhook holds up only the objects that it is for. maxTurns limits slow and quick turns together.
	slowTurn = 150 * time.Millisecond
	maxTurns = 128
)

// runWorkers takes objects from the driver's queue, until the queue is shut down.
func (d *Driver) runWorkers(ctx context.Context) {
	quick, all := make(chan struct{}, workers), make(chan struct{}, maxTurns)
	for {
		quick <- struct{}{}
		all <- struct{}{}
		key, closed := d.queue.Get()
		if closed {
			return
		}
		d.tasks.group.Go(func() {
			leave := sync.OnceFunc(func() { <-quick })
			// The time in the client's rate limiter does not count. Otherwise maxTurns turns would
			// wait there, and an object that somebody has just changed would wait behind them all.
			var sent sync.Once
			trace := &httptrace.ClientTrace{GetConn: func(string) { sent.Do(func() { time.AfterFunc(slowTurn, leave) }) }}
			d.processObject(httptrace.WithClientTrace(ctx, trace), key)
			leave()
			<-all
		})
	}
}

// processObject sends the requests that an object's machine asks for, one after another.
func (d *Driver) processObject(ctx context.Context, key types.NamespacedName) {
	defer d.queue.Done(key)
	route, err := d.routes.Get(ctx, key.Namespace)
	var event engine.Event = engine.Turn{Backlog: d.backlogged()}
	if err != nil {
		event = engine.Failed{Err: err}
	}
	for event != nil && ctx.Err() == nil {
		request := host{d, key, &route}.step(event).effect
		if event, err = d.send(ctx, key, request); err != nil {
			event = engine.Failed{Err: err}
		}
	}
}

func (d *Driver) backlogged() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.rules.All.Several() && slices.ContainsFunc(d.dispatchers, func(disp *Dispatcher) bool { return disp != nil && disp.backlogged() })
}

// send returns the answer to a request, or nil for no request.
func (d *Driver) send(ctx context.Context, key types.NamespacedName, request engine.Effect) (engine.Event, error) {
	switch request := request.(type) {
	case engine.Read:
		if request.AsOf != "" {
			return d.readAsOf(ctx, key, request)
		}
		live := d.CopyOf(d.Example)
		if err := d.Store.Live.Get(ctx, key, live); err != nil {
			return engine.Found{}, client.IgnoreNotFound(err)
		}
		fit, err := d.Store.Fit(ctx, d.Kind, live)
		return engine.Found{Copy: live, Fit: fit}, err
	case engine.CatchUp:
		live := d.NewMetadata()
		if err := d.Store.Live.Get(ctx, key, live); err != nil {
			return engine.CaughtUp{CatchUp: request}, client.IgnoreNotFound(err)
		}
		return engine.CaughtUp{CatchUp: request, Copy: live}, nil
	case engine.Patch:
		return d.sendPatch(ctx, request), nil
	default:
		return nil, nil
	}
}

// readAsOf is a list, because a get cannot ask for an exact version.
func (d *Driver) readAsOf(ctx context.Context, key types.NamespacedName, read engine.Read) (engine.Event, error) {
	list := &metav1.PartialObjectMetadataList{}
	list.SetGroupVersionKind(d.GVK)
	err := d.Store.Live.List(ctx, list, &client.ListOptions{
		Namespace: key.Namespace, FieldSelector: fields.OneTermEqualSelector("metadata.name", key.Name),
		Raw: &metav1.ListOptions{ResourceVersion: read.AsOf, ResourceVersionMatch: metav1.ResourceVersionMatchExact},
	})
	if len(list.Items) > 0 {
		return engine.Found{Read: read, Copy: &list.Items[0]}, nil
	}
	return engine.Found{Read: read}, err
}

func (d *Driver) sendPatch(ctx context.Context, patch engine.Patch) engine.Event {
	if patch.Permit != nil {
		ctx = patch.Permit.Bind(ctx)
	}
	var err error
	object := d.CopyOf(patch.Copy)
	if patch.Verdict.Action == engine.Restore {
		err = d.restoreLabels(ctx, d.Kind, object, patch.Labels)
	} else {
		ctx, span := d.Reporter.BeginPatch(ctx, d.Identify(object), patch)
		err = d.Store.Patch(ctx, object, patch.Operations())
		span.End(err)
	}
	switch action := patch.Verdict.Action; {
	case kinds.IsStale(err):
		return engine.Failed{Err: err, Stale: patch.Copy, Refused: true}
	case err != nil:
		// A server that is merely busy has refused nothing.
		var status apierrors.APIStatus
		_, busy := apierrors.SuggestsClientDelay(err)
		return engine.Failed{Err: err, Refused: errors.As(err, &status) && !busy}
	case action == engine.Disown:
		d.Reporter.LeftFilter(d.Identify(object))
	case action == decision.StartQuarantine:
		d.Reporter.Quarantined(d.Kind, object)
	}
	return engine.Patched{Action: patch.Verdict.Action, Stored: object, Undone: patch.Undone(object, d.Clock())}
}

// restoreLabels brings an object back into its kind's label filter, and reports the conflict.
func (d *Driver) restoreLabels(ctx context.Context, kind *kinds.Kind, object client.Object, lastLabels map[string]string) error {
	set, remove := kind.Filter().Restore(object, lastLabels)
	d.Reporter.LabelConflict(ctx, kind.Identify(object), set, remove)
	return d.Store.Patch(ctx, object, decision.LabelsPatch(decision.Object{Meta: object}, set, remove))
}
