package ownership

import (
	"bytes"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const domain = ".envshard.dev/"

// A keyGuard keeps one write of a reconcile from changing the library's labels and
// annotations. Reconcilers often assign a child's whole maps, or copy their own
// object's. That would strip the child's claim, or give it the parent's.
type keyGuard struct {
	in *Instance
	// reconciled is the object that the reconcile is for, and kind its kind. They are nil for a follower.
	reconciled metav1.Object
	kind       *Kind
	// exempt is a key that the library itself has put into the write.
	exempt string
}

// protects reports whether the write must not give a key this value. nil removes it.
func (g keyGuard) protects(written client.Object, key string, value *string) bool {
	keys := &g.in.Config.Profile.Keys
	if key != keys.Route {
		return key != g.exempt && slices.Contains([]string{keys.Claim, keys.Loan, keys.Holder, keys.Partition, keys.Wake(), keys.Pause()}, key)
	}
	// An operator may route objects on purpose. So a route is protected only from being
	// removed from, or copied to, another object, and only under the library's own key.
	switch {
	case !strings.Contains(key, domain), g.isReconciled(written):
		return false
	default:
		return value == nil || (g.reconciled != nil && *value != "" && *value == g.reconciled.GetAnnotations()[key])
	}
}

// isReconciled reports whether a write is to the reconcile's own object. A patch or an
// apply often goes through an object that has a name and no uid.
func (g keyGuard) isReconciled(written client.Object) bool {
	r := g.reconciled
	if r == nil || written.GetName() != r.GetName() || (g.kind.Namespaced() && written.GetNamespace() != r.GetNamespace()) {
		return false
	}
	gvk, _ := g.in.Live.GroupVersionKindFor(written) // The write reports an unknown kind.
	return g.kind.is(gvk.GroupKind()) && (written.GetUID() == "" || written.GetUID() == r.GetUID())
}

// restored returns an object's labels or annotations, with the protected keys as they are stored.
func (g keyGuard) restored(object client.Object, written, stored map[string]string) map[string]string {
	// The map may be shared with the parent or a pod template.
	result := maps.Clone(written)
	maps.DeleteFunc(result, func(key, value string) bool { return strings.Contains(key, domain) && g.protects(object, key, &value) })
	for key, value := range stored {
		if _, kept := result[key]; !kept && strings.Contains(key, domain) && g.protects(object, key, nil) {
			if result == nil {
				result = map[string]string{}
			}
			result[key] = value
		}
	}
	return result
}

func (g keyGuard) intact(object client.Object, stored metav1.Object) bool {
	labels, annotations := object.GetLabels(), object.GetAnnotations()
	return maps.Equal(labels, g.restored(object, labels, stored.GetLabels())) && maps.Equal(annotations, g.restored(object, annotations, stored.GetAnnotations()))
}

func (g keyGuard) restore(object client.Object, stored metav1.Object) {
	if !g.intact(object, stored) {
		object.SetLabels(g.restored(object, object.GetLabels(), stored.GetLabels()))
		object.SetAnnotations(g.restored(object, object.GetAnnotations(), stored.GetAnnotations()))
	}
}

// restoreFromServer prepares an update. If it changes the object, it returns the
// stored copy that it went by.
func (g keyGuard) restoreFromServer(ctx context.Context, object client.Object) (client.Object, error) {
	gvk, _ := g.in.Live.GroupVersionKindFor(object) // The write reports an unknown kind.
	stored, _ := g.in.Feeds.Peek(object, client.ObjectKeyFromObject(object))
	current := stored != nil && stored.GetResourceVersion() == object.GetResourceVersion()
	// The object may have been claimed since the cached copy.
	mayLackClaim := !current && g.in.driverOf(gvk.GroupKind()) != nil && object.GetAnnotations()[g.in.Config.Profile.Keys.Claim] == ""
	switch {
	case !mayLackClaim && ((stored != nil && g.intact(object, stored)) || (stored == nil && g.intact(object, &metav1.ObjectMeta{}))):
		return nil, nil
	case current:
		stored, _ = stored.DeepCopyObject().(client.Object)
		stored.GetObjectKind().SetGroupVersionKind(object.GetObjectKind().GroupVersionKind())
	default:
		// The keys of another version would undo a handover.
		var err error
		if stored, err = g.readMetadata(ctx, object); err != nil {
			return nil, client.IgnoreNotFound(err)
		}
		if object.GetResourceVersion() == "" && !g.intact(object, stored) {
			object.SetResourceVersion(stored.GetResourceVersion())
		}
	}
	g.restore(object, stored)
	return stored, nil
}

func (g keyGuard) readMetadata(ctx context.Context, object client.Object) (client.Object, error) {
	gvk, _ := g.in.Live.GroupVersionKindFor(object) // The read reports an unknown kind.
	stored := (&Kind{GVK: gvk}).newMetadata()
	return stored, g.in.Live.Get(ctx, client.ObjectKeyFromObject(object), stored)
}

// A guardedPatch leaves the protected keys out. A JSON patch names each of its
// changes on purpose, and passes as it is.
type guardedPatch struct {
	client.Patch
	ctx   context.Context
	guard keyGuard
}

func (p guardedPatch) Data(object client.Object) ([]byte, error) {
	data, err := p.Patch.Data(object)
	if err != nil || p.Type() == types.JSONPatchType {
		return data, err
	}
	if p.Type() == types.ApplyPatchType {
		return p.guard.filter(data, object, nil)
	}
	return p.guard.filter(data, object, func() (client.Object, error) { return p.guard.readMetadata(p.ctx, object) })
}

// filter takes the protected keys out of a patch. In a merge patch a null removes a
// whole map, and is replaced by a null for each other key of the copy from read.
func (g keyGuard) filter(data []byte, object client.Object, read func() (client.Object, error)) ([]byte, error) {
	var patch unstructured.Unstructured
	suspect := func(text string) bool { return bytes.Contains(data, []byte(text)) }
	if (!suspect(domain) && !suspect(`"labels":null`) && !suspect(`"annotations":null`)) || utiljson.Unmarshal(data, &patch.Object) != nil {
		return data, nil
	}
	metadata, _ := patch.Object["metadata"].(map[string]any)
	for field, get := range map[string]func(client.Object) map[string]string{"labels": client.Object.GetLabels, "annotations": client.Object.GetAnnotations} {
		changes, _ := metadata[field].(map[string]any)
		if value, set := metadata[field]; set && value == nil && read != nil {
			stored, err := read()
			if client.IgnoreNotFound(err) != nil {
				return nil, err
			}
			changes = map[string]any{}
			for key := range get(stored) {
				changes[key] = nil
			}
			metadata[field] = changes
		}
		maps.DeleteFunc(changes, func(key string, value any) bool {
			if text, ok := value.(string); ok {
				return g.protects(object, key, &text)
			}
			return g.protects(object, key, nil)
		})
	}
	return json.Marshal(patch.Object)
}

// filterConfiguration takes the protected keys out of a server-side apply.
func (g keyGuard) filterConfiguration(config runtime.ApplyConfiguration) error {
	data, err := json.Marshal(config)
	var object metav1.PartialObjectMetadata
	if err != nil || !bytes.Contains(data, []byte(domain)) || json.Unmarshal(data, &object) != nil {
		return nil // The client reports what it cannot send.
	}
	if data, err = g.filter(data, &object, nil); err != nil {
		return err
	}
	// Decoding adds to the maps of a typed configuration, so they are emptied first.
	// An unstructured one refuses this, and is replaced whole.
	_ = json.Unmarshal([]byte(`{"metadata":{"labels":null,"annotations":null}}`), config)
	return json.Unmarshal(data, config)
}
