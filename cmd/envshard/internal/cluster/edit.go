package cluster

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/lease"
)

// DryRun is a value of --dry-run, as in kubectl.
type DryRun string

// The values of DryRun.
const (
	NoDryRun     DryRun = "none"
	ClientDryRun DryRun = "client"
	ServerDryRun DryRun = "server"
)

func (d DryRun) option() []string {
	if d == ServerDryRun {
		return []string{metav1.DryRunAll}
	}
	return nil
}

// A Plan returns the patch that an object needs, or nil if it needs none.
type Plan func(Object) (decision.Patch, error)

// Edit patches an object, and reports whether it had to. When a guard of the
// patch fails, it reads the object and plans again.
func (c *Connection) Edit(ctx context.Context, object Object, dryRun DryRun, plan Plan) (changed bool, _ error) {
	const attempts = 10
	for attempt := 1; ; attempt++ {
		patch, err := plan(object)
		if patch == nil || err != nil || dryRun == ClientDryRun {
			return patch != nil, err
		}
		err = c.patch(ctx, object, dryRun, patch)
		switch {
		case err == nil:
			return true, nil
		case apierrors.IsNotFound(err):
			return false, fmt.Errorf("%s: %w", object, ErrGone)
		case !apierrors.IsInvalid(err), attempt == attempts:
			return false, Failure("patch "+object.String(), err)
		}
		current, readErr := c.Reread(ctx, object)
		if readErr != nil {
			return false, readErr
		}
		// A failed guard looks like any other invalid patch, but needs a change.
		if current.ResourceVersion == object.ResourceVersion {
			return false, Failure("patch "+object.String(), err)
		}
		object = current
	}
}

func (c *Connection) patch(ctx context.Context, object Object, dryRun DryRun, patch decision.Patch) error {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	_, err := c.resource(object.Kind, object.Namespace).Patch(ctx, object.Name, types.JSONPatchType, patch.JSON(),
		metav1.PatchOptions{FieldManager: fieldManager, DryRun: dryRun.option()})
	return err
}

// MayPatch asks whether the user may patch the objects of a kind in a
// namespace, or in all if that is empty.
func (c *Connection) MayPatch(ctx context.Context, kind format.Kind, namespace string) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	review, err := c.access.SelfSubjectAccessReviews().Create(ctx, &authorizationv1.SelfSubjectAccessReview{
		Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &authorizationv1.ResourceAttributes{
			Verb: "patch", Group: kind.Group, Resource: kind.Resource, Namespace: namespace,
		}},
	}, metav1.CreateOptions{})
	if err != nil {
		return false, Failure("ask whether you may patch "+Resource(kind).String(), err)
	}
	return review.Status.Allowed, nil
}

// Each calls do for the objects, a few at a time, and shows its progress. It
// starts no more after an error, but lets those under way end: hanging up
// would not stop a write. An object that is gone is no error.
func (c *Connection) Each(ctx context.Context, doing string, objects []Object, do func(int, Object) error) error {
	defer c.term.EndProgress()
	group, going := errgroup.WithContext(ctx)
	group.SetLimit(8)
	var done atomic.Int64
	for i, object := range objects {
		group.Go(func() error {
			if going.Err() != nil {
				return context.Cause(going)
			}
			if err := do(i, object); err != nil && !errors.Is(err, ErrGone) {
				return err
			}
			if n := done.Add(1); n%50 == 0 {
				c.term.Progressf("%s: %d of %d objects", doing, n, len(objects))
			}
			return nil
		})
	}
	return group.Wait()
}

// DeleteLease deletes the very version of a Lease that was seen.
func (c *Connection) DeleteLease(ctx context.Context, operator Operator, record lease.Record, dryRun DryRun) error {
	if dryRun == ClientDryRun {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	err := c.leases.Leases(operator.LeaseNamespace).Delete(ctx, record.Name, metav1.DeleteOptions{
		Preconditions: &metav1.Preconditions{UID: &record.UID, ResourceVersion: &record.Version}, DryRun: dryRun.option(),
	})
	if err != nil && !apierrors.IsNotFound(err) {
		return Failure("delete Lease "+record.Name, err)
	}
	return nil
}
