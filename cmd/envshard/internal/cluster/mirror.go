package cluster

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"envshard.dev/envshard/internal/protocol/format"
)

// A Scope is the objects of one kind. Each other field narrows it, if set.
type Scope struct {
	Kind                      format.Kind
	Namespace, Name, Selector string
}

func (s Scope) options() metav1.ListOptions {
	options := metav1.ListOptions{LabelSelector: s.Selector}
	if s.Name != "" {
		options.FieldSelector = fields.OneTermEqualSelector("metadata.name", s.Name).String()
	}
	return options
}

// A Mirror is a copy of some scopes. Unlike an informer it always lists in
// pages, and tells its caller at once when it cannot.
type Mirror struct {
	connection *Connection

	mu     sync.Mutex
	scopes []*mirrored
}

type mirrored struct {
	Scope
	// objects are never changed in place, so one may be read without the lock.
	objects map[types.UID]*Object
	// version is that of the first list.
	version string
}

// NewMirror returns a mirror of nothing.
func (c *Connection) NewMirror() *Mirror { return &Mirror{connection: c} }

// Add reads more scopes.
func (m *Mirror) Add(ctx context.Context, scopes ...Scope) error {
	for _, scope := range scopes {
		objects, version, err := m.connection.list(ctx, scope)
		if err != nil {
			return err
		}
		m.mu.Lock()
		m.scopes = append(m.scopes, &mirrored{scope, objects, version})
		m.mu.Unlock()
	}
	return nil
}

func (c *Connection) list(ctx context.Context, scope Scope) (_ map[types.UID]*Object, version string, _ error) {
	defer c.term.EndProgress()
	objects, options := map[types.UID]*Object{}, scope.options()
	options.Limit = pageSize
	for {
		ctx, cancel := context.WithTimeout(ctx, c.timeout)
		page, err := c.resource(scope.Kind, scope.Namespace).List(ctx, options)
		cancel()
		if err != nil {
			return nil, "", Failure("list "+Resource(scope.Kind).String(), err)
		}
		for i, item := range page.Items {
			objects[item.UID] = new(newObject(scope.Kind, &page.Items[i]))
		}
		if options.Continue = page.Continue; page.Continue == "" {
			return objects, page.ResourceVersion, nil
		}
		// The server does not count what a selector has yet to match.
		if left := page.RemainingItemCount; left != nil {
			c.term.Progressf("Reading %s: %d of %d", scope.Kind.Resource, len(objects), len(objects)+int(*left))
		} else {
			c.term.Progressf("Reading %s: %d so far", scope.Kind.Resource, len(objects))
		}
	}
}

// Follow keeps the scopes added so far up to date, until ctx ends.
func (m *Mirror) Follow(ctx context.Context) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, scope := range m.scopes {
		go m.follow(ctx, scope)
	}
}

func (m *Mirror) follow(ctx context.Context, scope *mirrored) {
	warned := false
	for version := scope.version; ; {
		err := m.watch(ctx, scope, version)
		if apierrors.IsForbidden(err) && !warned {
			m.connection.term.Warnf("%v", Failure("watch "+Resource(scope.Kind).String(), err))
			warned = true
		}
		for version = ""; version == ""; {
			select {
			case <-ctx.Done():
				return
			case <-time.After(2 * time.Second):
			}
			// An outage is for the Observer to report.
			if objects, listed, err := m.connection.list(ctx, scope.Scope); err == nil {
				m.mu.Lock()
				scope.objects, version = objects, listed
				m.mu.Unlock()
			}
		}
	}
}

func (m *Mirror) watch(ctx context.Context, scope *mirrored, version string) error {
	options := scope.options()
	options.ResourceVersion = version
	watcher, err := m.connection.resource(scope.Kind, scope.Namespace).Watch(ctx, options)
	if err != nil {
		return err
	}
	defer watcher.Stop()
	for event := range watcher.ResultChan() {
		item, ok := event.Object.(*metav1.PartialObjectMetadata)
		if !ok {
			return apierrors.FromObject(event.Object)
		}
		m.mu.Lock()
		if scope.objects[item.UID] = new(newObject(scope.Kind, item)); event.Type == watch.Deleted {
			delete(scope.objects, item.UID)
		}
		m.mu.Unlock()
	}
	return nil
}

// Objects returns the objects of the given kinds, in order and each once.
func (m *Mirror) Objects(kinds ...format.Kind) []Object {
	found := m.find(kinds)
	slices.SortFunc(found, compare)
	objects := make([]Object, 0, len(found))
	for _, object := range slices.CompactFunc(found, func(a, b *Object) bool { return a.UID == b.UID }) {
		objects = append(objects, *object)
	}
	return objects
}

// find returns the objects of the given kinds in any order, and twice if two scopes have them.
func (m *Mirror) find(kinds []format.Kind) (found []*Object) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, scope := range m.scopes {
		if _, wanted := FindKind(kinds, scope.Kind); wanted {
			found = slices.AppendSeq(slices.Grow(found, len(scope.objects)), maps.Values(scope.objects))
		}
	}
	return found
}

// NamespaceRoutes returns the route annotation of each namespace in the mirror.
func (m *Mirror) NamespaceRoutes(operator Operator) map[string]string {
	routes := map[string]string{}
	for _, namespace := range m.find([]format.Kind{NamespaceKind()}) {
		routes[namespace.Name] = namespace.Annotations[operator.Keys.Route]
	}
	return routes
}

// AddNamespaces reads one namespace, or all if name is empty, for their
// routes. A user who may not gets a warning, and answers that leave those out.
func (m *Mirror) AddNamespaces(ctx context.Context, name string) error {
	err := m.Add(ctx, Scope{Kind: NamespaceKind(), Name: name})
	if apierrors.IsForbidden(err) {
		m.connection.term.Warnf("a route on a namespace will be missed: %v", err)
		return nil
	}
	return err
}
