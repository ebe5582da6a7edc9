package informerpool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
)

// A reader serves the targets of one call of Watch and nothing else, although
// their informers hold more: a read that nobody watches would go stale unseen.
type reader struct {
	scheme *runtime.Scheme
	views  []view
}

type view struct {
	Target
	informer *informer
}

func (r *reader) Get(_ context.Context, key client.ObjectKey, into client.Object, _ ...client.GetOption) error {
	kind, err := apiutil.GVKForObject(into, r.scheme)
	if err != nil {
		return err
	}
	i, err := r.informer(Target{kind, key.Namespace, key.Name})
	if err != nil {
		return err
	}
	i.mu.RLock()
	// A cluster-scoped object is found whatever the key's namespace, as in controller-runtime's cache.
	object := cmp.Or(i.objects[key], i.objects[client.ObjectKey{Name: key.Name}])
	i.mu.RUnlock()
	if object == nil {
		return apierrors.NewNotFound(schema.GroupResource{Group: kind.Group, Resource: kind.Kind}, key.Name)
	}
	return convert(object.DeepCopy(), into)
}

func (r *reader) List(_ context.Context, into client.ObjectList, opts ...client.ListOption) error {
	options := (&client.ListOptions{}).ApplyOptions(opts)
	if options.FieldSelector != nil || options.Limit != 0 || options.Continue != "" {
		return errors.New("the informer pool lists by namespace and label only: drop the field selector, limit or continue token")
	}
	kind, err := apiutil.GVKForObject(into, r.scheme)
	if err != nil {
		return err
	}
	itemKind := kind.GroupVersion().WithKind(strings.TrimSuffix(kind.Kind, "List"))
	i, err := r.informer(Target{Kind: itemKind, Namespace: options.Namespace})
	if err != nil {
		return err
	}

	list := &unstructured.UnstructuredList{}
	list.SetGroupVersionKind(kind)
	i.mu.RLock()
	for key, object := range i.objects {
		if covers(options.Namespace, key.Namespace) &&
			(options.LabelSelector == nil || options.LabelSelector.Matches(labels.Set(object.GetLabels()))) {
			list.Items = append(list.Items, *object.DeepCopy())
		}
	}
	i.mu.RUnlock()
	// In a stable order, or what a reconciler writes from it would never settle.
	slices.SortFunc(list.Items, func(a, b unstructured.Unstructured) int {
		return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
	})
	return convert(list, into)
}

func (r *reader) informer(wanted Target) (*informer, error) {
	for _, v := range r.views {
		if v.Kind == wanted.Kind && covers(v.Namespace, wanted.Namespace) && covers(v.Name, wanted.Name) {
			return v.informer, nil
		}
	}
	return nil, fmt.Errorf("%s with namespace %q and name %q is not watched: add it to the targets of Watch", wanted.Kind.GroupKind(), wanted.Namespace, wanted.Name)
}

func covers(pattern, value string) bool { return pattern == "" || pattern == value }

// convert leaves nothing of what into held before.
func convert(from runtime.Unstructured, into runtime.Object) error {
	reflect.ValueOf(into).Elem().SetZero()
	if u, ok := into.(runtime.Unstructured); ok {
		u.SetUnstructuredContent(from.UnstructuredContent())
		return nil
	}
	return runtime.DefaultUnstructuredConverter.FromUnstructured(from.UnstructuredContent(), into)
}
