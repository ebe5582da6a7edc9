package survey

import (
	"context"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/internal/protocol/format"
)

// An Inquiry explains chosen objects of one operator. Unlike a [Survey] it reads only what
// those need. It is for one goroutine.
type Inquiry struct {
	RootFinder
	// Namespace is that of the objects. It is empty for all, and for objects that have none.
	Namespace  string
	Invocation report.Invocation
	Observer   *cluster.Observer

	namespaces *cluster.Mirror
	roots      map[schema.GroupResource]*cluster.Mirror
	// notices are the Events that were read at noticesAt.
	notices   cluster.Notices
	noticesAt time.Time
	refusals  refusals
}

// An Answer is the explanation of one object, and the root that it goes with.
type Answer struct {
	report.Explanation
	Top cluster.Object
}

// Explain returns an answer for each object, by the Leases as they are now. What else it
// has to read, it follows until ctx ends.
func (q *Inquiry) Explain(ctx context.Context, objects []cluster.Object) ([]Answer, error) {
	if q.namespaces == nil && slices.ContainsFunc(objects, func(o cluster.Object) bool { return o.Namespace != "" }) {
		q.namespaces = q.Connection.NewMirror()
		if err := q.namespaces.AddNamespaces(ctx, q.Namespace); err != nil {
			return nil, err
		}
		q.namespaces.Follow(ctx)
	}
	snapshot, err := q.Observer.Confirm(ctx)
	if err != nil {
		return nil, err
	}
	if snapshot.AnyUnwell() && time.Since(q.noticesAt) >= eventsEvery {
		first := q.noticesAt.IsZero()
		if q.notices, err = q.Connection.Notices(ctx, q.Operator, q.Namespace); err != nil && first {
			q.Connection.Reporter().Warnf("the errors of unwell objects are missing: %v", err)
		}
		q.noticesAt = time.Now()
	}
	judge := report.Judge{Snapshot: snapshot, Notices: q.notices, Warnings: q.refusals.warnings, ServerTime: q.Connection.ServerTime(), Invocation: q.Invocation}
	judge.Outsider = q.Connection.OutsiderOf(ctx, snapshot)
	if q.namespaces != nil {
		judge.NamespaceRoutes = q.namespaces.NamespaceRoutes(q.Operator)
	}
	answers, err := q.answer(ctx, judge, objects)
	if err != nil || !slices.ContainsFunc(answers, Answer.NeedsPatch) {
		return answers, err
	}
	namespace := q.Namespace
	if len(answers) == 1 {
		namespace = eventNamespace(answers[0].Top)
	}
	if !q.refusals.refresh(ctx, q.Connection, namespace) {
		return answers, nil
	}
	judge.Warnings = q.refusals.warnings
	return q.answer(ctx, judge, objects)
}

func (q *Inquiry) answer(ctx context.Context, judge report.Judge, objects []cluster.Object) ([]Answer, error) {
	finder := q.RootFinder
	if len(objects) > 1 {
		finder.get = q.rootReader()
	}
	answers := make([]Answer, len(objects))
	for i, object := range objects {
		lineage, err := finder.Find(ctx, object)
		if err != nil {
			return nil, err
		}
		answers[i] = Answer{lineage.Explain(judge, object), lineage.Top}
	}
	return answers, nil
}

// rootReader returns a reader that lists each kind once, so that a thousand followers do not
// cost a thousand requests.
func (q *Inquiry) rootReader() getter {
	indexes := map[schema.GroupResource]map[types.NamespacedName]cluster.Object{}
	return func(ctx context.Context, kind format.Kind, namespace, name string) (cluster.Object, error) {
		resource := cluster.Resource(kind)
		if q.roots[resource] == nil {
			mirror := q.Connection.NewMirror()
			if err := mirror.Add(ctx, cluster.Scope{Kind: kind, Namespace: q.Namespace}); err != nil {
				return cluster.Object{}, err
			}
			if mirror.Follow(ctx); q.roots == nil {
				q.roots = map[schema.GroupResource]*cluster.Mirror{}
			}
			q.roots[resource] = mirror
		}
		if indexes[resource] == nil {
			indexes[resource] = map[types.NamespacedName]cluster.Object{}
			for _, root := range q.roots[resource].Objects(kind) {
				indexes[resource][types.NamespacedName{Namespace: root.Namespace, Name: root.Name}] = root
			}
		}
		if root, ok := indexes[resource][types.NamespacedName{Namespace: namespace, Name: name}]; ok {
			return root, nil
		}
		return cluster.Object{}, apierrors.NewNotFound(resource, name)
	}
}
