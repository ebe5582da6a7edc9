package steward

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/observability"
	"envshard.dev/envshard/sharding"
)

// search finds out what became of an object that is not in the cache. Only a
// live read tells a deletion from a departure from a filter.
func (v visit) search(ctx context.Context) (outcome, error) {
	e := v.entry
	live, err := v.read(ctx, e.key)
	if err != nil {
		return outcome{}, err
	}
	e.mu.Lock()
	t := e.tenancy
	departed := t != nil && (live == nil || live.GetUID() != t.uid)
	var lastLabels map[string]string
	if t != nil {
		t.departed, lastLabels = departed, t.last.GetLabels()
	}
	e.stray = e.cached == nil && live != nil && v.marked(live)
	e.mu.Unlock()
	if departed || (t == nil && (live == nil || !v.marked(live))) {
		return outcome{}, nil
	}

	inFields, err := v.Filter.MatchesFields(ctx, v.Live, live)
	if err != nil {
		return outcome{}, err
	}
	o, err := v.ownership(ctx, live)
	if err != nil {
		return outcome{}, err
	}
	view := v.Member.View()
	action := sharding.Decide(o, view, v.Clock()).Action
	ours := action == sharding.Reconcile || action == sharding.Repair || action == sharding.Release
	outside := !inFields || !v.Filter.MatchesLabels(live)
	switch {
	case t == nil && (action == sharding.Ignore || !outside):
		// It is somebody else's, or on its way into the cache.
		v.found()
		return outcome{}, nil
	case outside && ours && inFields && v.RestoreLabels:
		return v.restore(e.custody.Errand(view).Bind(ctx), live, lastLabels)
	case outside && (ours || (action == sharding.Claim && t != nil && !v.RestoreLabels)):
		return v.disown(e.custody.Errand(view).Bind(ctx), live, o, ours)
	case action == sharding.Reconcile:
		return outcome{action: sharding.Wait}, nil
	}
	rest, err := v.follow(ctx, live)
	if rest.action == sharding.Reconcile {
		rest.action = sharding.Wait
	}
	return rest, err
}

func (v visit) found() {
	v.entry.mu.Lock()
	defer v.entry.mu.Unlock()
	v.entry.stray = false
}

func (v visit) restore(ctx context.Context, live client.Object, lastLabels map[string]string) (outcome, error) {
	_, err := v.entry.repair(ofTheObject, func() error { return v.restoreLabels(ctx, v.Kind, live, lastLabels) })
	return outcome{action: sharding.Wait}, err
}

// restoreLabels brings an object back into its kind's label filter, and reports
// the conflict. It updates the object.
func (in *Instance) restoreLabels(ctx context.Context, kind Kind, object client.Object, lastLabels map[string]string) error {
	set, remove := kind.Filter.Restore(object, lastLabels)
	in.tellLabelConflict(ctx, kind, object, set, remove)
	return in.patchInto(ctx, object, sharding.LabelsPatch(sharding.Object{Meta: object}, set, remove))
}

// disown lets go of an object that has left the filter, with no cleanup.
func (v visit) disown(ctx context.Context, live client.Object, o sharding.Object, claimed bool) (outcome, error) {
	switch v.entry.custody.Disown(v.Clock()).Action {
	case sharding.Wait:
		return outcome{action: sharding.Wait}, nil
	case sharding.Relinquish:
		v.relinquish(ctx)
	default:
	}
	if !claimed {
		return outcome{}, nil
	}
	const reason = "it has left the operator's filter"
	ctx, span := v.begin(ctx, observability.Handover, live, reason, v.Config.Environment, "")
	written, err := v.patch(ctx, live, sharding.DisownPatch(o))
	span.End(err)
	if err == nil {
		v.entry.custody.Saw(sharding.Release, written.GetResourceVersion(), v.Clock())
		v.found()
		v.tellDisowned(written)
	}
	return outcome{}, err
}

// sweep looks for objects that left the filter while nobody watched. They may
// have nothing of ours but the finalizer, so no selector can find them.
func (s *Steward) sweep(ctx context.Context) {
	view := s.Member.View()
	// A laptop that lists all of production has not borrowed just one object.
	selector := ""
	if !s.Config.IsDefault() {
		selector = s.environmentSelector(view)
	}
	err := s.list(ctx, selector, pageSize, func(object *metav1.PartialObjectMetadata) bool {
		partition := sharding.PartitionOf(object.Namespace, object.Name, s.Config.Profile.ByNamespace)
		if view.Partitions().Has(partition) && s.marked(object) && s.Filter.MayExclude(object) {
			stray := false
			e := s.change(client.ObjectKeyFromObject(object), func(e *entry) {
				e.stray = e.cached == nil
				stray = e.stray
			})
			if stray {
				s.enqueue(e.key, bulk)
			}
		}
		return true
	})
	if err != nil && ctx.Err() == nil {
		s.log.Error(err, "Cannot search for objects that have left the filter")
	}
}
