package feed

import (
	"context"
	"errors"
	"maps"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// pageSize bounds the memory that a change of selector takes.
const pageSize = 1000

// A stream is the watch that a narrowed informer sees.
type stream struct {
	*feed
	events  chan<- watch.Event
	options metav1.ListOptions
}

func (s *stream) run(ctx context.Context) {
	// A reflector watches once its list is with the informer.
	err := s.arrive(ctx, s.listing)
	for more := true; more && err == nil; {
		if selector := s.feeds.aim(s.feed); selector != s.applied {
			err = s.reselect(ctx, selector)
		} else {
			more, err = s.follow(ctx)
		}
	}
	if err != nil && ctx.Err() == nil {
		// This sends the reflector back to a list, which repairs anything.
		status := apierrors.NewInternalError(err).ErrStatus
		if known := (*apierrors.StatusError)(nil); errors.As(err, &known) && !apierrors.IsTooManyRequests(err) {
			status = known.ErrStatus
		}
		_ = s.send(ctx, watch.Event{Type: watch.Error, Object: &status})
	}
}

// follow relays the server's watch until it ends, or the selector changes.
func (s *stream) follow(ctx context.Context) (more bool, err error) {
	watcher, err := s.ListWatch.WatchWithContext(withSelector(ctx, s.applied), s.options)
	if err != nil {
		return false, err
	}
	defer watcher.Stop()
	for {
		selector, _, changed := s.feeds.wanted(s.kind)
		if selector != s.applied {
			return true, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return false, nil
		case event, open := <-watcher.ResultChan():
			if !open {
				return false, nil
			}
			if object, ok := event.Object.(client.Object); ok {
				s.options.ResourceVersion = object.GetResourceVersion()
			}
			if err := s.send(ctx, event); err != nil {
				return false, err
			}
		}
	}
}

// reselect sends the difference between what the informer has and what the
// selector matches now.
func (s *stream) reselect(ctx context.Context, selector string) error {
	unseen := maps.Clone(s.known)
	for options := (metav1.ListOptions{Limit: pageSize}); ; {
		list, err := s.ListWatch.ListWithContext(withSelector(ctx, selector), options)
		if err != nil {
			return err
		}
		// Items are copied, or one that the informer keeps would pin its page.
		if err := meta.EachListItemWithAlloc(list, func(item runtime.Object) error { return s.offer(ctx, item, unseen) }); err != nil {
			return err
		}
		page, err := meta.ListAccessor(list)
		if err != nil {
			return err
		}
		s.options.ResourceVersion = page.GetResourceVersion()
		if options.Continue = page.GetContinue(); options.Continue == "" {
			break
		}
	}
	for name := range unseen {
		if err := s.withdraw(ctx, name); err != nil {
			return err
		}
	}
	s.known = maps.Collect(maps.All(s.known)) // A map keeps the room of what has left it.
	// The reflector resumes from the last version that it was sent.
	bookmark := s.blank()
	bookmark.SetResourceVersion(s.options.ResourceVersion)
	if err := s.send(ctx, watch.Event{Type: watch.Bookmark, Object: bookmark}); err != nil {
		return err
	}
	return s.arrive(ctx, selector)
}

// arrive applies a selector, once the store shows what was listed for it.
func (s *stream) arrive(ctx context.Context, selector string) error {
	for s.last != nil && !s.shows(*s.last) {
		if !sleep(ctx, time.Millisecond) {
			return ctx.Err()
		}
	}
	s.last, s.listing = nil, selector
	s.feeds.apply(s.feed, selector)
	return nil
}

func (s *stream) offer(ctx context.Context, item runtime.Object, unseen map[toolscache.ObjectName]version) error {
	object, ok := item.(client.Object)
	if !ok {
		return nil
	}
	name := toolscache.MetaObjectToName(object)
	last, known := unseen[name]
	delete(unseen, name)
	event := watch.Event{Type: watch.Added, Object: object}
	switch {
	case known && last.resourceVersion == object.GetResourceVersion():
		return nil
	case known && last.uid == object.GetUID():
		event.Type = watch.Modified
	case known:
		if err := s.withdraw(ctx, name); err != nil {
			return err
		}
	}
	s.last = &change{name, versionOf(object)}
	return s.send(ctx, event)
}

// withdraw sends a deletion with the object's last state, as the server would.
func (s *stream) withdraw(ctx context.Context, name toolscache.ObjectName) error {
	last := s.stub(name, s.known[name])
	if item, _, _ := s.store.GetByKey(name.String()); item != nil {
		if stored, ok := item.(client.Object); ok && stored.GetUID() == last.GetUID() {
			// A cache's transform may change what it is given.
			last, _ = stored.DeepCopyObject().(client.Object)
		}
	}
	s.last = &change{name: name}
	return s.send(ctx, watch.Event{Type: watch.Deleted, Object: last})
}

func (s *stream) send(ctx context.Context, event watch.Event) error {
	// The object is the informer's as soon as it is sent.
	s.note(event)
	select {
	case s.events <- event:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *stream) blank() client.Object {
	object, _ := s.example.DeepCopyObject().(client.Object)
	return object
}

func (s *stream) stub(name toolscache.ObjectName, v version) client.Object {
	object := s.blank()
	object.SetNamespace(name.Namespace)
	object.SetName(name.Name)
	object.SetUID(v.uid)
	object.SetResourceVersion(v.resourceVersion)
	return object
}
