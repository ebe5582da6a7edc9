package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/metadata"

	"envshard.dev/envshard/internal/protocol/format"
)

// ErrGone says that an object was deleted, even if another now has its name.
var ErrGone = errors.New("it has been deleted")

// An Object is all that most commands read of one: its metadata.
type Object struct {
	Kind format.Kind
	metav1.ObjectMeta
}

func newObject(kind format.Kind, read *metav1.PartialObjectMetadata) Object {
	read.ManagedFields = nil // They are most of its size. Only Get keeps them, for "explain".
	return Object{kind, read.ObjectMeta}
}

// Ref returns the object's name as kubectl prints and takes it.
func (o Object) Ref() string {
	return schema.GroupKind{Group: o.Kind.Group, Kind: strings.ToLower(o.Kind.Kind)}.String() + "/" + o.Name
}

// String returns a short name for messages.
func (o Object) String() string {
	name := strings.ToLower(o.Kind.Kind) + "/" + o.Name
	if o.Namespace == "" {
		return name
	}
	return name + " in " + o.Namespace
}

// Compare orders objects by kind, namespace and name.
func (o Object) Compare(other Object) int { return compare(&o, &other) }

func compare(a, b *Object) int {
	switch {
	case a.Kind.Kind != b.Kind.Kind || a.Kind.Group != b.Kind.Group:
		return cmp.Or(strings.Compare(a.Kind.Kind, b.Kind.Kind), strings.Compare(a.Kind.Group, b.Kind.Group))
	case a.Namespace != b.Namespace:
		return strings.Compare(a.Namespace, b.Namespace)
	default:
		return strings.Compare(a.Name, b.Name)
	}
}

// NamespaceKind returns the kind of a namespace.
func NamespaceKind() format.Kind {
	return format.Kind{Version: "v1", Kind: "Namespace", Resource: "namespaces"}
}

// Resource returns the name of a kind in any of its versions.
func Resource(kind format.Kind) schema.GroupResource {
	return schema.GroupResource{Group: kind.Group, Resource: kind.Resource}
}

// FindKind looks for a kind among kinds, in any of its versions.
func FindKind(kinds []format.Kind, kind format.Kind) (format.Kind, bool) {
	if i := slices.IndexFunc(kinds, func(k format.Kind) bool { return Resource(k) == Resource(kind) }); i >= 0 {
		return kinds[i], true
	}
	return format.Kind{}, false
}

func (c *Connection) resource(kind format.Kind, namespace string) metadata.ResourceInterface {
	resource := c.metadata.Resource(Resource(kind).WithVersion(kind.Version))
	if kind.Namespaced {
		return resource.Namespace(namespace)
	}
	return resource
}

// Get reads one object.
func (c *Connection) Get(ctx context.Context, kind format.Kind, namespace, name string) (Object, error) {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	read, err := c.resource(kind, namespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) && kind.Namespaced {
		return Object{}, fmt.Errorf("%w in the namespace %q", err, namespace)
	} else if err != nil {
		return Object{}, Failure("get "+strings.ToLower(kind.Kind)+"/"+name, err)
	}
	return Object{kind, read.ObjectMeta}, nil
}

// Reread returns an object as it is now, or [ErrGone].
func (c *Connection) Reread(ctx context.Context, object Object) (Object, error) {
	current, err := c.Get(ctx, object.Kind, object.Namespace, object.Name)
	if apierrors.IsNotFound(err) || (err == nil && current.UID != object.UID) {
		return object, fmt.Errorf("%s: %w", object, ErrGone)
	}
	return current, err
}

// Failure words the error of a request, with the way out if there is one.
func Failure(action string, err error) error {
	switch {
	case apierrors.IsForbidden(err):
		return fmt.Errorf(`cannot %s: %w. "envshard rbac" prints the Roles that the commands need`, action, err)
	case apierrors.IsUnauthorized(err):
		return fmt.Errorf("cannot %s: %w. Log in to the cluster again", action, err)
	default:
		return fmt.Errorf("cannot %s: %w", action, err)
	}
}
