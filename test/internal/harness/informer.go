package harness

import (
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// HoldingListeners returns a value for cache.Options.NewInformer. The library's
// listeners hear of an object only once hold has returned, while the store and
// the controllers' own sources go ahead.
func HoldingListeners(hold func(client.Object)) func(toolscache.ListerWatcher, runtime.Object, time.Duration, toolscache.Indexers) toolscache.SharedIndexInformer {
	return func(source toolscache.ListerWatcher, example runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
		return holding{toolscache.NewSharedIndexInformer(source, example, resync, indexers), hold}
	}
}

type holding struct {
	toolscache.SharedIndexInformer
	hold func(client.Object)
}

// AddEventHandler is not the method that controller-runtime's sources call.
func (h holding) AddEventHandler(handler toolscache.ResourceEventHandler) (toolscache.ResourceEventHandlerRegistration, error) {
	return h.SharedIndexInformer.AddEventHandler(toolscache.FilteringResourceEventHandler{
		Handler: handler,
		FilterFunc: func(item any) bool {
			if object, ok := item.(client.Object); ok {
				h.hold(object)
			}
			return true
		},
	})
}
