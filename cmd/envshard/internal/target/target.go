// Package target finds the operator and the objects that a command is about.
package target

import (
	"context"
	"errors"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/internal/launch"
	"envshard.dev/envshard/internal/protocol/format"
)

// A Target is a selection's objects, and the operator that they belong to.
type Target struct {
	Connection *cluster.Connection
	// Invocation words the commands that a message suggests.
	Invocation report.Invocation
	Operator   cluster.Operator
	Scopes     []cluster.Scope
	Objects    []cluster.Object
	// Namespaces are set if the selection names those. Then Objects are the
	// operator's objects in them.
	Namespaces []cluster.Object
}

// contents returns the scopes of the objects of some kinds in some namespaces.
func contents(namespaces []cluster.Object, kinds []format.Kind) (scopes []cluster.Scope) {
	for _, namespace := range namespaces {
		for _, kind := range kinds {
			if kind.Namespaced {
				scopes = append(scopes, cluster.Scope{Kind: kind, Namespace: namespace.Name})
			}
		}
	}
	return scopes
}

func (t Target) Kinds() (kinds []format.Kind) {
	for _, scope := range t.Scopes {
		if !slices.Contains(kinds, scope.Kind) {
			kinds = append(kinds, scope.Kind)
		}
	}
	return kinds
}

// NonEmpty refuses a selector that matches nothing: it is a slip, as a rule.
func (t Target) NonEmpty() error {
	if len(t.Objects) == 0 && len(t.Namespaces) == 0 {
		return errors.New("no object matches. Check the selector and --namespace, or add --all-namespaces")
	}
	return nil
}

// Follow mirrors the target's objects, whatever becomes of their labels, and
// their namespaces, until ctx ends.
func (t Target) Follow(ctx context.Context) (*cluster.Mirror, error) {
	mirror := t.Connection.NewMirror()
	namespaces := sets.Set[string]{}
	for _, scope := range t.Scopes {
		scope.Selector = ""
		if err := mirror.Add(ctx, scope); err != nil {
			return nil, err
		}
		if scope.Kind.Namespaced && !namespaces.Has(scope.Namespace) {
			namespaces.Insert(scope.Namespace)
			if err := mirror.AddNamespaces(ctx, scope.Namespace); err != nil {
				return nil, err
			}
		}
	}
	mirror.Follow(ctx)
	return mirror, nil
}

// Read reads the objects as they are now.
func (t *Target) Read(ctx context.Context) (err error) {
	t.Objects, err = newReader(t.Connection).read(ctx, t.Scopes)
	return err
}

// Judge returns a judge of the objects in a mirror that has their namespaces.
func (t Target) Judge(snapshot *cluster.Snapshot, mirror *cluster.Mirror) report.Judge {
	return report.Judge{
		Snapshot: snapshot, NamespaceRoutes: mirror.NamespaceRoutes(t.Operator), ServerTime: t.Connection.ServerTime(), Invocation: t.Invocation,
	}
}

// Edit patches each of some objects as a plan says, a few at a time. It returns what became of those
// that it got to, also beside an error. done has the Result and the To of one that needed a patch.
func (t Target) Edit(ctx context.Context, doing string, objects []cluster.Object, dryRun cluster.DryRun, done report.Change, plan cluster.Plan) ([]report.Change, error) {
	changes := make([]report.Change, len(objects))
	err := t.Connection.Each(ctx, doing, objects, func(i int, object cluster.Object) error {
		changed, err := t.Connection.Edit(ctx, object, dryRun, plan)
		if changes[i].Object = report.ReferenceTo(object); changed {
			changes[i].Result, changes[i].To = done.Result, done.To
		} else if err == nil {
			changes[i].Result = report.Unchanged
		}
		return err
	})
	return slices.DeleteFunc(changes, func(c report.Change) bool { return c.Result == "" }), err
}

// EveryNamespace stands for all, among the names of some.
const EveryNamespace = "*"

// CacheVariable limits a build's cache to the namespaces that the objects are in or can appear in, and
// some others. Its value is empty for no limit: the children of a cluster-scoped object may be anywhere.
func (t Target) CacheVariable(others []string) string {
	namespaces := slices.DeleteFunc(slices.Clone(others), func(name string) bool { return name == "" })
	for _, scope := range t.Scopes {
		if !scope.Kind.Namespaced || scope.Namespace == "" {
			scope.Namespace = EveryNamespace
		}
		namespaces = append(namespaces, scope.Namespace)
	}
	if slices.Sort(namespaces); slices.Contains(namespaces, EveryNamespace) {
		namespaces = nil
	}
	return launch.NamespacesVariable + "=" + strings.Join(slices.Compact(namespaces), ",")
}
