// Package nsroute follows the route annotations of namespaces.
package nsroute

import (
	"context"
	"fmt"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/metadata"
	toolscache "k8s.io/client-go/tools/cache"

	"envshard.dev/envshard/controller/internal/feed"
)

// Routes has the route of every namespace. It has an informer of its own,
// because the author's cache options may filter namespaces out. Until it is
// started, no namespace has a route.
type Routes struct {
	key     string
	client  metadata.ResourceInterface
	changed func()

	mu     sync.RWMutex
	routes map[string]string
}

// New returns routes that are read from the annotation key, and calls changed
// when one does.
func New(client metadata.Interface, key string, changed func()) *Routes {
	return &Routes{key: key, client: client.Resource(corev1.SchemeGroupVersion.WithResource("namespaces")), changed: changed}
}

// Start returns once every namespace is known, and follows them until ctx ends.
func (r *Routes) Start(ctx context.Context) error {
	source := feed.Patient(&toolscache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return r.client.List(ctx, options)
		},
		WatchFuncWithContext: r.client.Watch,
	})
	if _, err := source.ListWithContext(ctx, metav1.ListOptions{Limit: 1}); err != nil {
		return fmt.Errorf("cannot list namespaces, to read their routes: %w", err)
	}
	r.mu.Lock()
	r.routes = map[string]string{}
	r.mu.Unlock()
	_, informer := toolscache.NewInformerWithOptions(toolscache.InformerOptions{
		ListerWatcher: source,
		ObjectType:    &metav1.PartialObjectMetadata{},
		Handler: toolscache.ResourceEventHandlerFuncs{
			AddFunc:    r.set,
			UpdateFunc: func(_, item any) { r.set(item) },
			DeleteFunc: r.remove,
		},
	})
	go informer.RunWithContext(ctx)
	select {
	case <-informer.HasSyncedChecker().Done():
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Cached returns a namespace's route, and whether the namespace is known.
func (r *Routes) Cached(namespace string) (route string, known bool) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	route, known = r.routes[namespace]
	return route, known || namespace == "" || r.routes == nil
}

// Get returns a namespace's route. An object's event can outrun that of its new
// namespace, and must not go to the default environment for that.
func (r *Routes) Get(ctx context.Context, namespace string) (string, error) {
	if route, known := r.Cached(namespace); known {
		return route, nil
	}
	live, err := r.client.Get(ctx, namespace, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return "", nil
	case err != nil:
		return "", fmt.Errorf("cannot read the route of namespace %s: %w", namespace, err)
	}
	return live.Annotations[r.key], nil
}

func (r *Routes) set(item any) {
	namespace, ok := item.(*metav1.PartialObjectMetadata)
	if !ok {
		return
	}
	route := namespace.Annotations[r.key]
	r.mu.Lock()
	last := r.routes[namespace.Name]
	r.routes[namespace.Name] = route
	r.mu.Unlock()
	if route != last {
		r.changed()
	}
}

func (r *Routes) remove(item any) {
	if name, err := toolscache.DeletionHandlingObjectToName(item); err == nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.routes, name.Name)
	}
}
