package steward

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/controller/internal/feed"
	"envshard.dev/envshard/sharding"
)

const pageSize = 2000

// patch sends a JSON patch, and returns the object as it then is.
func (in *Instance) patch(ctx context.Context, object client.Object, patch sharding.Patch) (client.Object, error) {
	written := clone(object)
	if err := in.patchInto(ctx, written, patch); err != nil {
		return nil, err
	}
	return written, nil
}

func (in *Instance) patchInto(ctx context.Context, object client.Object, patch sharding.Patch) error {
	return in.Live.Patch(ctx, object, client.RawPatch(types.JSONPatchType, patch.JSON()))
}

// outrun reports whether a patch failed only because the object has changed:
// a test failed, it began to terminate, or it is gone.
func outrun(err error) bool {
	var status *apierrors.StatusError
	if !apierrors.IsInvalid(err) || !errors.As(err, &status) {
		return apierrors.IsNotFound(err) || apierrors.IsConflict(err)
	}
	details := status.ErrStatus.Details
	return details == nil || len(details.Causes) == 0 || details.Causes[0].Field == "metadata.finalizers"
}

// read returns the object of a name from the API server, or nil if there is none.
func (s *Steward) read(ctx context.Context, key types.NamespacedName) (client.Object, error) {
	object := s.empty()
	if err := s.Live.Get(ctx, key, object); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return object, nil
}

// list shows the metadata of the kind's objects to see, until it returns false.
// It covers the cache's namespaces, and ignores its other filters.
func (s *Steward) list(ctx context.Context, selector string, limit int64, see func(*metav1.PartialObjectMetadata) bool) error {
	parsed, err := labels.Parse(selector)
	if err != nil {
		return fmt.Errorf("cannot build a selector: %w", err)
	}
	for _, namespace := range s.Filter.Namespaces() {
		for options := (client.ListOptions{Namespace: namespace, LabelSelector: parsed, Limit: limit}); ; {
			page, err := feed.Outlast(ctx, func() (*metav1.PartialObjectMetadataList, error) {
				page := &metav1.PartialObjectMetadataList{}
				page.SetGroupVersionKind(s.GVK)
				return page, s.Live.List(ctx, page, new(options))
			})
			if err != nil {
				return err
			}
			for i := range page.Items {
				if !see(&page.Items[i]) {
					return nil
				}
			}
			if options.Continue = page.Continue; options.Continue == "" {
				break
			}
		}
	}
	return nil
}

// probe fails at once where an informer would wait in silence for a permission.
func (s *Steward) probe(ctx context.Context) error {
	err := s.list(ctx, "", 1, func(*metav1.PartialObjectMetadata) bool { return false })
	if apierrors.IsForbidden(err) {
		return err
	}
	return nil
}
