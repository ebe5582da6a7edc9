package cluster

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
)

// A stream delivers every version of the objects in a scope. A [Mirror] has only the latest.
type stream struct {
	connection *Connection
	scope      Scope
	list       func(context.Context, metav1.ListOptions) (runtime.Object, error)
	watch      func(context.Context, metav1.ListOptions) (watch.Interface, error)
	deliver    func(Version)

	// known has what was delivered, so that a new list can tell what has changed or gone.
	known map[types.UID]Object
	// position is the resourceVersion from which to watch, or "" if a list must come first.
	position string
}

// A source is a client of one resource, whose lists have the type L.
type source[L runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (L, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

func newStream[L runtime.Object](c *Connection, from source[L], scope Scope, deliver func(Version)) *stream {
	return &stream{
		connection: c, scope: scope, watch: from.Watch, deliver: deliver, known: map[types.UID]Object{},
		list: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return from.List(ctx, options)
		},
	}
}

// sync lists the scope as it was at a resourceVersion, or with "" as it is now,
// and delivers what differs from what is known.
func (s *stream) sync(ctx context.Context, at string) error {
	options := s.scope.options()
	if options.Limit = pageSize; at != "" {
		options.ResourceVersion, options.ResourceVersionMatch = at, metav1.ResourceVersionMatchExact
	}
	var versions []Version
	var position string
	present := map[types.UID]bool{}
	for more := true; more; more = options.Continue != "" {
		ctx, cancel := context.WithTimeout(ctx, s.connection.timeout)
		page, err := s.list(ctx, options)
		cancel()
		if err != nil {
			return err
		}
		err = meta.EachListItem(page, func(item runtime.Object) error {
			version, err := newVersion(s.scope.Kind, watch.Added, item)
			versions, present[version.UID] = append(versions, version), true
			return err
		})
		if err != nil {
			return err
		}
		list, err := meta.ListAccessor(page)
		if err != nil {
			return err
		}
		position = list.GetResourceVersion()
		options.Continue, options.ResourceVersion, options.ResourceVersionMatch = list.GetContinue(), "", ""
	}
	// Deletions go first, since a new object may have the name of one that has gone.
	for uid, object := range s.known {
		if !present[uid] {
			s.send(Version{Object: object, Type: watch.Deleted, Listed: true})
		}
	}
	for _, version := range versions {
		before, known := s.known[version.UID]
		if version.Listed = at == ""; known {
			version.Type = watch.Modified
		}
		if before.ResourceVersion != version.ResourceVersion {
			s.send(version)
		}
	}
	s.position = position
	return nil
}

func (s *stream) send(version Version) {
	if s.known[version.UID] = version.Object; version.Type == watch.Deleted {
		delete(s.known, version.UID)
	}
	version.Seen = time.Now()
	s.deliver(version)
}

// follow watches until ctx ends or the server refuses. A watch that breaks is
// resumed where it was, so an outage loses nothing that the server still has.
// Each error goes to report, and so does nil whenever the server has answered.
func (s *stream) follow(ctx context.Context, report func(error)) {
	for again := false; ; again = true {
		err := s.catchUp(ctx, again)
		if err == nil {
			report(nil)
			err = s.watchOnce(ctx)
		}
		switch {
		case ctx.Err() != nil:
			return
		case apierrors.IsResourceExpired(err), apierrors.IsGone(err):
			s.position = ""
		case err != nil:
			report(err)
		}
		if apierrors.IsForbidden(err) || apierrors.IsNotFound(err) {
			return
		}
		select {
		case <-ctx.Done():
		case <-time.After(time.Second):
		}
	}
}

// catchUp lists if it must. After a watch has ended it also makes sure that the server
// answers, since client-go passes off a dropped connection as a watch that ends at once.
func (s *stream) catchUp(ctx context.Context, again bool) (err error) {
	if s.position == "" {
		return s.sync(ctx, "")
	}
	if again {
		ctx, cancel := context.WithTimeout(ctx, s.connection.timeout)
		defer cancel()
		options := s.scope.options()
		options.Limit = 1
		_, err = s.list(ctx, options)
	}
	return err
}

func (s *stream) watchOnce(ctx context.Context) error {
	options := s.scope.options()
	options.ResourceVersion, options.AllowWatchBookmarks = s.position, true
	watcher, err := s.watch(ctx, options)
	if err != nil {
		return err
	}
	defer watcher.Stop()
	for event := range watcher.ResultChan() {
		if event.Type == watch.Error {
			return apierrors.FromObject(event.Object)
		}
		version, err := newVersion(s.scope.Kind, event.Type, event.Object)
		if err != nil {
			return err
		}
		if s.position = version.ResourceVersion; event.Type != watch.Bookmark {
			s.send(version)
		}
	}
	return nil
}
