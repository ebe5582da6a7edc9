package ownership

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/test/internal/harness"
)

// draft returns an object that has yet to be created.
func (o *operator) draft(name, route string) client.Object {
	object := o.example.DeepCopyObject().(client.Object)
	object.SetNamespace(o.namespace)
	object.SetName(name)
	if route != "" {
		object.SetAnnotations(map[string]string{o.keys.Route: route})
	}
	return object
}

func (o *operator) create(name, route string, finalizers ...string) client.Object {
	o.t.Helper()
	object := o.draft(name, route)
	object.SetFinalizers(finalizers)
	cluster.Create(o.t, object)
	return object
}

func (o *operator) createMany(prefix, route string, n int) (objects []client.Object) {
	o.t.Helper()
	for i := range n {
		objects = append(objects, o.create(fmt.Sprint(prefix, "-", i), route))
	}
	return objects
}

func (o *operator) fetch(object client.Object) (client.Object, error) {
	live := object.DeepCopyObject().(client.Object)
	return live, cluster.Client.Get(o.t.Context(), client.ObjectKeyFromObject(object), live)
}

func (o *operator) get(object client.Object) client.Object {
	o.t.Helper()
	live, err := o.fetch(object)
	harness.Must(o.t, err)
	return live
}

// merge patches one field of the metadata. A nil value, there or in a map, removes.
func (o *operator) merge(object client.Object, field string, value any) error {
	patch, _ := json.Marshal(map[string]any{"metadata": map[string]any{field: value}})
	return cluster.Client.Patch(o.t.Context(), object.DeepCopyObject().(client.Object), client.RawPatch(types.MergePatchType, patch))
}

func (o *operator) route(object client.Object, route string) {
	o.t.Helper()
	harness.Must(o.t, o.merge(object, "annotations", map[string]string{o.keys.Route: route}))
}

func (o *operator) delete(objects ...client.Object) {
	o.t.Helper()
	for _, object := range objects {
		harness.Must(o.t, cluster.Client.Delete(o.t.Context(), object))
	}
}

func (o *operator) awaitGone(objects ...client.Object) {
	o.t.Helper()
	for _, object := range objects {
		harness.Eventually(o.t, object.GetName()+" goes", func() error {
			live, err := o.fetch(object)
			return harness.Expect(apierrors.IsNotFound(err), "it has the finalizers %v (%v)", live.GetFinalizers(), err)
		})
	}
}

// awaitState waits for an object's holder, in claim and label, and its finalizers.
func (o *operator) awaitState(object client.Object, holder string, finalizers ...string) {
	o.t.Helper()
	harness.Eventually(o.t, fmt.Sprintf("%s is held by %q with the finalizers %v", object.GetName(), holder, finalizers), func() error {
		live := o.get(object)
		claimant, _, _ := strings.Cut(live.GetAnnotations()[o.keys.Claim], "/")
		return harness.Expect(claimant == holder && live.GetLabels()[o.keys.Holder] == holder && slices.Equal(live.GetFinalizers(), finalizers),
			"it has %v, %v and %v", live.GetAnnotations()[o.keys.Claim], live.GetLabels(), live.GetFinalizers())
	})
}

// awaitEvent waits for a Warning about an object whose message has all the texts.
func (o *operator) awaitEvent(object client.Object, reason string, texts ...string) {
	o.t.Helper()
	harness.Eventually(o.t, "an Event "+reason, func() error {
		var events corev1.EventList
		harness.Must(o.t, cluster.Client.List(o.t.Context(), &events, client.InNamespace(o.namespace),
			client.MatchingFields{"involvedObject.name": object.GetName(), "reason": reason, "type": corev1.EventTypeWarning}))
		var messages []string
		for _, event := range events.Items {
			if !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(event.Message, text) }) {
				return nil
			}
			messages = append(messages, event.Message)
		}
		return fmt.Errorf("none of %q has %q", messages, texts)
	})
}
