// Package nsroute follows the route annotations of namespaces.
package nsroute

import (
	"context"
	"fmt"
	"sync/atomic"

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
	key      string
	client   metadata.ResourceInterface
	source   *toolscache.ListWatch
	informer toolscache.Controller
	// store has the namespaces, with no more than their names, versions and routes.
	store   toolscache.Store
	started atomic.Bool
}

// New returns routes that are read from the annotation key, and calls changed
// when one does.
func New(client metadata.Interface, key string, changed func()) *Routes {
	r := &Routes{key: key, client: client.Resource(corev1.SchemeGroupVersion.WithResource("namespaces"))}
	r.source = feed.Retrying(&toolscache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return r.client.List(ctx, options)
		},
		WatchFuncWithContext: r.client.Watch,
	})
	update := func(before, after any) {
		if r.routeOf(before) != r.routeOf(after) {
			changed()
		}
	}
	r.store, r.informer = toolscache.NewInformerWithOptions(toolscache.InformerOptions{
		ListerWatcher: r.source, ObjectType: &metav1.PartialObjectMetadata{}, Transform: r.trim,
		Handler: toolscache.ResourceEventHandlerFuncs{AddFunc: func(item any) { update(nil, item) }, UpdateFunc: update},
	})
	return r
}

// Start returns once every namespace is known, and follows them until ctx ends.
func (r *Routes) Start(ctx context.Context) error {
	if _, err := r.source.ListWithContext(ctx, metav1.ListOptions{Limit: 1}); err != nil {
		return fmt.Errorf("cannot list namespaces, to read their routes: %w", err)
	}
	r.started.Store(true)
	go r.informer.RunWithContext(ctx)
	toolscache.WaitFor(ctx, "", r.informer.HasSyncedChecker())
	return ctx.Err()
}

// Cached returns a namespace's route, and whether the namespace is known.
func (r *Routes) Cached(namespace string) (route string, known bool) {
	item, known, _ := r.store.GetByKey(namespace)
	return r.routeOf(item), known || namespace == "" || !r.started.Load()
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

func (r *Routes) routeOf(item any) string {
	if namespace, ok := item.(*metav1.PartialObjectMetadata); ok {
		return namespace.Annotations[r.key]
	}
	return ""
}

func (r *Routes) trim(item any) (any, error) {
	if namespace, ok := item.(*metav1.PartialObjectMetadata); ok {
		namespace.ObjectMeta = metav1.ObjectMeta{
			Name: namespace.Name, ResourceVersion: namespace.ResourceVersion, Annotations: map[string]string{r.key: r.routeOf(item)},
		}
	}
	return item, nil
}
