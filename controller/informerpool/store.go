package informerpool

import (
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/controller/internal/scope"
)

// A store lets a reflector write straight to an informer. That spares each one
// the queue and the goroutines of a SharedInformer, and its polling for sync.
type store struct{ *informer }

func (s store) Add(item any) error    { return s.apply(item, true) }
func (s store) Update(item any) error { return s.apply(item, true) }
func (s store) Delete(item any) error { return s.apply(item, false) }
func (s store) Resync() error         { return nil }

func (s store) apply(item any, exists bool) error {
	object, err := accept(item)
	if err != nil {
		return err
	}
	key := client.ObjectKeyFromObject(object)

	s.mu.Lock()
	if exists {
		s.objects[key] = object
	} else {
		delete(s.objects, key)
	}
	owners := s.appendSubscribers(s.appendSubscribers(nil, key.Name), "")
	s.mu.Unlock()
	enqueue(owners)
	return nil
}

// Replace takes a new list, and announces what changed during the gap before it.
func (s store) Replace(items []any, _ string) error {
	objects := make(map[types.NamespacedName]*unstructured.Unstructured, len(items))
	for _, item := range items {
		object, err := accept(item)
		if err != nil {
			return err
		}
		objects[client.ObjectKeyFromObject(object)] = object
	}

	s.mu.Lock()
	var owners []*scope.Scope
	// Nobody has read the first list. While the informer fails, its recovery
	// will enqueue everyone.
	if s.objects != nil && s.err == nil {
		for name := range changedNames(s.objects, objects) {
			owners = s.appendSubscribers(owners, name)
		}
	}
	s.objects = objects
	s.mu.Unlock()
	enqueue(owners)
	return nil
}

// changedNames includes "" if there is any other.
func changedNames(before, after map[types.NamespacedName]*unstructured.Unstructured) map[string]bool {
	names := map[string]bool{}
	for key, old := range before {
		if now := after[key]; now == nil || now.GetResourceVersion() != old.GetResourceVersion() {
			names[key.Name], names[""] = true, true
		}
	}
	for key := range after {
		if before[key] == nil {
			names[key.Name], names[""] = true, true
		}
	}
	return names
}

func accept(item any) (*unstructured.Unstructured, error) {
	object, ok := item.(*unstructured.Unstructured)
	if !ok {
		return nil, fmt.Errorf("the reflector delivered a %T, not an unstructured object", item)
	}
	return object, nil
}
