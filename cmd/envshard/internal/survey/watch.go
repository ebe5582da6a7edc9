package survey

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/cmd/envshard/internal/timeline"
	"envshard.dev/envshard/internal/protocol/format"
)

// A Watch turns what happens to an object and its children into a timeline.
// It is for one goroutine at a time.
type Watch struct {
	object cluster.Object
	family *cluster.Family
	line   *timeline.Timeline
	// current is nil while there is no object of that name.
	current *cluster.Object
}

// An Explainer says where a version of an object stands.
type Explainer func(cluster.Object) report.Explanation

// StartWatch follows an object's name, and its children of some kinds, until ctx ends.
func StartWatch(ctx context.Context, connection *cluster.Connection, object cluster.Object, childKinds []format.Kind) (*Watch, error) {
	family, err := connection.WatchFamily(ctx, object, childKinds)
	return &Watch{object: object, family: family, line: timeline.New()}, err
}

// Current returns the object as of the last [Watch.Take], or nil if it is gone.
func (w *Watch) Current() *cluster.Object { return w.current }

// Take returns the entries since the last call. It holds them back while the Secrets
// that they may quote cannot be read. Without explain it tells nothing of owner and route.
func (w *Watch) Take(ctx context.Context, explain Explainer) []timeline.Entry {
	place := func(at time.Time, cause *timeline.Writer) {
		if explain != nil && w.current != nil {
			w.line.Place(at, explain(*w.current), cause)
		}
	}
	for _, version := range w.family.Take() {
		if version.Compare(w.object) != 0 {
			w.line.Add(version)
			continue
		}
		// What the Leases have changed is told first, so that it is not put down to this write.
		place(version.Seen, nil)
		writer := w.line.Add(version)
		if w.current = &version.Object; version.Type == watch.Deleted {
			w.current = nil
		}
		place(version.Seen, writer)
	}
	place(time.Now(), nil)
	for _, namespace := range w.line.Namespaces() {
		secrets, ok := w.family.Secrets(ctx, namespace)
		if w.line.Hide(secrets...); !ok {
			return nil
		}
	}
	return w.line.Take()
}

// A Tracker follows the root of an object, if it has one, since the object goes where that does.
type Tracker struct {
	Lineage
	// root is nil for an object that follows no other.
	root *cluster.Mirror
}

// Track finds an object's root, and follows it until ctx ends.
func (f RootFinder) Track(ctx context.Context, object cluster.Object) (t Tracker, err error) {
	t.Lineage, err = f.Find(ctx, object)
	switch {
	case t.unknown != "":
		return t, errors.New(t.unknown)
	case err != nil, t.Top.UID == object.UID:
		return t, err
	}
	t.root = f.Connection.NewMirror()
	if err := t.root.Add(ctx, cluster.Scope{Kind: t.Top.Kind, Namespace: t.Top.Namespace, Name: t.Top.Name}); err != nil {
		return t, err
	}
	t.root.Follow(ctx)
	return t, nil
}

// Explainer explains the object by a judge, and by its root as that is now.
func (t Tracker) Explainer(judge report.Judge) Explainer {
	l := t.Lineage
	if t.root != nil {
		roots := t.root.Objects(l.Top.Kind)
		if l.gone = len(roots) == 0; !l.gone {
			l.Top = roots[0]
		}
	}
	return func(object cluster.Object) report.Explanation {
		if t.root == nil {
			l.Top = object
		}
		return l.Explain(judge, object)
	}
}
