package driver

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/controller/internal/engine"
	"envshard.dev/envshard/controller/internal/feed"
	"envshard.dev/envshard/sharding"
)

const (
	// workers is how many turns a driver has under way, not counting the slow ones.
	workers = 8
	// A turn that takes longer than slowTurn gives up its place among those, so that
	// a slow webhook holds up only the objects that it is for, until there are maxTurns in all.
	slowTurn = 150 * time.Millisecond
	maxTurns = 128
)

// work gives objects their turns, until the queue is shut down.
func (d *Driver) work(ctx context.Context) {
	quick, all := make(chan struct{}, workers), make(chan struct{}, maxTurns)
	for {
		quick <- struct{}{}
		all <- struct{}{}
		key, closed := d.queue.Get()
		if closed {
			return
		}
		d.tasks.Go(func() {
			slow := time.AfterFunc(slowTurn, func() { <-quick })
			if d.takeTurn(ctx, key); slow.Stop() {
				<-quick
			}
			<-all
		})
	}
}

// takeTurn sends the requests that an object asks for.
func (d *Driver) takeTurn(ctx context.Context, key types.NamespacedName) {
	defer d.queue.Done(key)
	route, err := d.Routes.Get(ctx, key.Namespace)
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
		live := d.copyOf(d.Example)
		if err := d.Live.Get(ctx, key, live); err != nil {
			return engine.Found{}, client.IgnoreNotFound(err)
		}
		fit, err := d.fit(ctx, d.Kind, live)
		return engine.Found{Copy: live, Fit: fit}, err
	case engine.CatchUp:
		live := d.newMetadata()
		if err := d.Live.Get(ctx, key, live); err != nil {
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
	err := d.Live.List(ctx, list, &client.ListOptions{
		Namespace: key.Namespace, FieldSelector: fields.OneTermEqualSelector("metadata.name", key.Name),
		Raw: &metav1.ListOptions{ResourceVersion: read.AsOf, ResourceVersionMatch: metav1.ResourceVersionMatchExact},
	})
	if len(list.Items) > 0 {
		return engine.Found{Read: read, Copy: &list.Items[0]}, nil
	}
	return engine.Found{Read: read}, err
}

func (in *Instance) fit(ctx context.Context, kind *Kind, object client.Object) (engine.Fit, error) {
	switch inFields, err := kind.Filter().MatchesFields(ctx, in.Live, object); {
	case !inFields:
		return engine.WrongFields, err
	case !kind.Filter().MatchesLabels(object):
		return engine.WrongLabels, nil
	default:
		return engine.Fits, nil
	}
}

func (d *Driver) sendPatch(ctx context.Context, patch engine.Patch) engine.Event {
	if patch.Pass != nil {
		ctx = patch.Pass.Bind(ctx)
	}
	var err error
	object := d.copyOf(patch.Copy)
	if patch.Verdict.Action == engine.Restore {
		err = d.restoreLabels(ctx, d.Kind, object, patch.Labels)
	} else {
		ctx, span := d.beginPatch(ctx, d.identify(object), patch)
		err = d.patch(ctx, object, patch.Operations())
		span.End(err)
	}
	switch action := patch.Verdict.Action; {
	case stale(err):
		return engine.Failed{Err: err, Stale: patch.Copy, Refused: true}
	case err != nil:
		// A server that is merely busy has refused nothing.
		var status apierrors.APIStatus
		_, busy := apierrors.SuggestsClientDelay(err)
		return engine.Failed{Err: err, Refused: errors.As(err, &status) && !busy}
	case action == engine.Disown:
		d.reportDisowned(d.identify(object))
	case action == sharding.StartQuarantine:
		d.reportQuarantine(d.Kind, object)
	}
	return engine.Patched{Action: patch.Verdict.Action, Stored: object, Undone: patch.Undone(object, d.Clock())}
}

// patch sends a JSON patch, and updates the object.
func (in *Instance) patch(ctx context.Context, object client.Object, patch sharding.Patch) error {
	return in.Live.Patch(ctx, object, client.RawPatch(types.JSONPatchType, patch.JSON()))
}

// restoreLabels brings an object back into its kind's label filter, and reports the conflict.
func (in *Instance) restoreLabels(ctx context.Context, kind *Kind, object client.Object, lastLabels map[string]string) error {
	set, remove := kind.Filter().Restore(object, lastLabels)
	in.reportLabelConflict(ctx, kind.identify(object), set, remove)
	return in.patch(ctx, object, sharding.LabelsPatch(sharding.Object{Meta: object}, set, remove))
}

// stale reports whether a patch failed only because the object has changed:
// a test failed, it began to terminate, or it is gone.
func stale(err error) bool {
	var status *apierrors.StatusError
	if !apierrors.IsInvalid(err) || !errors.As(err, &status) {
		return apierrors.IsNotFound(err) || apierrors.IsConflict(err)
	}
	details := status.ErrStatus.Details
	return details == nil || len(details.Causes) == 0 || details.Causes[0].Field == "metadata.finalizers"
}

// list shows the metadata of the kind's objects to see, until it returns false.
// It covers the cache's namespaces, and ignores its other filters.
func (d *Driver) list(ctx context.Context, selector string, limit int64, see func(*metav1.PartialObjectMetadata) bool) error {
	parsed, err := labels.Parse(selector)
	if err != nil {
		return fmt.Errorf("cannot build a selector: %w", err)
	}
	for _, namespace := range d.Filter().Namespaces() {
		for options := (client.ListOptions{Namespace: namespace, LabelSelector: parsed, Limit: limit}); ; {
			page, err := feed.RetryWhileAway(ctx, func() (*metav1.PartialObjectMetadataList, error) {
				page := &metav1.PartialObjectMetadataList{}
				page.SetGroupVersionKind(d.GVK)
				return page, d.Live.List(ctx, page, new(options))
			})
			if err != nil {
				return err
			}
			for i := range page.Items {
				if !see(&page.Items[i]) {
					return nil
				}
			}
			if options.Continue = page.Continue; options.Continue == "" {
				break
			}
		}
	}
	return nil
}
