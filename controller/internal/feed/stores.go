package feed

import (
	"context"
	"errors"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	toolscache "k8s.io/client-go/tools/cache"
)

// stuckAfter is how long stores may take to reach a list.
const stuckAfter = 10 * time.Second

var errStoreStuck = errors.New("the informer's store has not reached a list")

// A storeChange is something that an informer has done to its store.
type storeChange struct {
	name            toolscache.ObjectName
	resourceVersion string
	// initial says that the object was there when the listener was added.
	initial, deleted bool
}

// awaitStores calls list, and returns once the informers' stores have reached
// its result. They have when every listed version has been in a store, and every
// unlisted object that was there before the list has left. It uses up the result.
//
// It listens from before the list, and so sees a version pass even if the object
// changes again, or goes, before the list has arrived. It compares versions only
// for equality: those of an aggregated API need not be numbers, and the watch of
// a quiet kind never reaches the resourceVersion of a list.
func awaitStores(ctx context.Context, informers []*informer, list func() (versions, error)) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	changes := make(chan storeChange)
	var replays []<-chan struct{}
	for _, in := range informers {
		// It needs only names and versions, and so nothing unpacked.
		registration, err := in.SharedIndexInformer.AddEventHandlerWithOptions(listener(ctx, changes), toolscache.HandlerOptions{ResyncPeriod: new(time.Duration(0))})
		if err != nil {
			return err
		}
		defer func() { _ = in.RemoveEventHandler(registration) }()
		replays = append(replays, registration.HasSyncedChecker().Done())
	}
	missing, err := list()
	if err != nil {
		return err
	}
	surplus, stuck := sets.Set[toolscache.ObjectName]{}, time.After(stuckAfter)
	for len(replays)+len(missing)+len(surplus) > 0 {
		var replayed <-chan struct{}
		if len(replays) > 0 {
			replayed = replays[0]
		}
		select {
		case <-replayed:
			replays = replays[1:]
		case change := <-changes:
			switch want, listed := missing[change.name]; {
			case change.deleted:
				surplus.Delete(change.name)
			case listed && want.resourceVersion == change.resourceVersion:
				delete(missing, change.name)
			case !listed && change.initial:
				surplus.Insert(change.name)
			}
		case <-stuck:
			return errStoreStuck
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// listener reports a store's contents, and then its changes. It may block: an
// informer buffers for each listener separately.
func listener(ctx context.Context, changes chan<- storeChange) toolscache.ResourceEventHandler {
	report := func(item any, change storeChange) {
		change.name, _ = toolscache.DeletionHandlingObjectToName(item) // It has been in a store, so it has a name.
		if object, ok := item.(metav1.Object); ok {
			change.resourceVersion = object.GetResourceVersion()
		}
		select {
		case changes <- change:
		case <-ctx.Done():
		}
	}
	return toolscache.ResourceEventHandlerDetailedFuncs{
		AddFunc:    func(item any, initial bool) { report(item, storeChange{initial: initial}) },
		UpdateFunc: func(_, item any) { report(item, storeChange{}) },
		DeleteFunc: func(item any) { report(item, storeChange{deleted: true}) },
	}
}
