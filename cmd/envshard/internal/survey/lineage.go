package survey

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/internal/protocol/format"
)

// maxOwners bounds a walk up the owner references, which anybody can make go in a circle.
const maxOwners = 8

// A Lineage is how far the roots of an object lead.
type Lineage struct {
	// Top is the last of them, or the object itself. Only its name is known if it is gone.
	Top   cluster.Object
	gone  bool
	notes []string
	// unknown, if set, says why the root of Top cannot be found.
	unknown string
}

// A RootFinder finds the roots of an operator's objects.
type RootFinder struct {
	Connection *cluster.Connection
	Operator   cluster.Operator
	// get reads an owner. If it is nil, the API server is asked.
	get getter
}

type getter func(ctx context.Context, kind format.Kind, namespace, name string) (cluster.Object, error)

// Find follows an object's roots as far as a kind that is claimed.
func (f RootFinder) Find(ctx context.Context, object cluster.Object) (l Lineage, _ error) {
	if l.Top = object; f.get == nil {
		f.get = f.Connection.Get
	}
	for range maxOwners {
		c, follows := f.Operator.Unclaimed(l.Top.Kind)
		if !follows || c.Placement != format.ByRoot || l.gone {
			break
		}
		root, gone, err := f.findOwner(ctx, l.Top, c)
		switch {
		case err != nil:
			return l, err
		case root.Name == "" && c.CustomRoot:
			l.unknown = fmt.Sprintf("%s goes where one of the %s does. Only %s's own code knows which, since no owner reference leads to one",
				l.Top, cluster.Resource(c.Root), f.Operator.Name)
			return l, nil
		case root.Name == "":
			l.notes = append(l.notes, fmt.Sprintf("No %s controls %s, so it stays in the default environment.", c.Root.Kind, l.Top))
			return l, nil
		case c.CustomRoot:
			l.notes = append(l.notes, fmt.Sprintf("The root is inferred from owner references. %s finds it with code of its own.", f.Operator.Name))
		}
		if l.Top, l.gone = root, gone; gone {
			l.notes = append(l.notes, "Its root is gone, so it stays in the default environment.")
		}
	}
	return l, nil
}

// findOwner returns the object's controller if that is of the root's kind, or the zero
// Object. For a root that the operator finds for itself, it tries the controller's
// controllers too.
func (f RootFinder) findOwner(ctx context.Context, object cluster.Object, c format.Controller) (_ cluster.Object, gone bool, err error) {
	for range maxOwners {
		owner := metav1.GetControllerOfNoCopy(&object.ObjectMeta)
		if owner == nil {
			break
		}
		gvk, kind := schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind), c.Root
		isRoot := gvk.Group == kind.Group && gvk.Kind == kind.Kind
		if !isRoot && !c.CustomRoot {
			break
		} else if !isRoot {
			kind, err = f.Connection.Kind(gvk.GroupKind().String())
			if _, uninstalled := errors.AsType[cluster.UnknownTypeError](err); uninstalled {
				break
			} else if err != nil {
				return cluster.Object{}, false, err
			}
		}
		named := cluster.Object{Kind: kind, ObjectMeta: metav1.ObjectMeta{Name: owner.Name}}
		if kind.Namespaced {
			named.Namespace = object.Namespace
		}
		object, err = f.get(ctx, kind, named.Namespace, named.Name)
		switch gone := apierrors.IsNotFound(err); {
		case gone && isRoot:
			return named, true, nil
		case gone:
			return cluster.Object{}, false, nil
		case isRoot || err != nil:
			return object, false, err
		}
	}
	return cluster.Object{}, false, nil
}

// Explain says who works on the object at the bottom of the lineage.
func (l Lineage) Explain(judge report.Judge, object cluster.Object) report.Explanation {
	top := report.ReferenceTo(l.Top)
	_, unclaimed := judge.Operator.Unclaimed(l.Top.Kind)
	e := judge.ExplainUnclaimed(top)
	if l.unknown != "" {
		e = judge.ExplainUnplaced(l.unknown)
	} else if !unclaimed && !l.gone {
		e = judge.Place(l.Top)
	}
	e.Object, e.Notes, e.Finalizers, e.TerminatingSince = report.ReferenceTo(object), append(l.notes, e.Notes...), append([]string{}, object.Finalizers...), nil
	if object.DeletionTimestamp != nil {
		e.TerminatingSince = new(object.DeletionTimestamp.UTC())
	}
	if top != e.Object {
		e.Root = &top
	}
	return judge.WithHealth(e, object)
}
