package courier

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"envshard.dev/envshard/internal/courier/api/v1alpha1"
)

const read = "get list watch"

type permission struct {
	// The namespace is empty for all of them.
	namespace, group, resource, verbs string
}

func (p permission) describe(verbs []string) string {
	text := strings.Join(verbs, "/") + " " + p.resource
	if p.namespace != "" {
		text += " in " + p.namespace
	}
	return text
}

// permissions leaves out the kinds that Exports read: without one of those,
// only its Exports stall, and they say so.
func permissions(leaseNamespace string) []permission {
	group := v1alpha1.GroupVersion.Group
	return []permission{
		{leaseNamespace, "coordination.k8s.io", "leases", read + " create update delete"},
		{"", "", "namespaces", read},
		{"", "", "events", "create patch"},
		{"", group, "tokens", read + " patch"},
		{"", group, "tokens/status", "patch"},
		{"", group, "exports", read + " patch"},
		{"", group, "exports/status", "patch"},
		{"", "", "secrets", read + " create update patch delete"},
		{"", "", "configmaps", read + " create update patch delete"},
		{"", "", "serviceaccounts", read},
		{"", "", "serviceaccounts/token", "create"},
	}
}

func withoutWritesEverywhere(all []permission) (kept []permission) {
	for _, p := range all {
		if p.namespace != "" {
			kept = append(kept, p)
		} else if strings.HasPrefix(p.verbs, read) {
			kept = append(kept, permission{"", p.group, p.resource, read})
		}
	}
	return kept
}

// readsIn returns what a cache of some namespaces needs, and the Leases. It can do without the routes of namespaces.
func readsIn(namespaces []string, all []permission) (kept []permission) {
	for _, p := range withoutWritesEverywhere(all) {
		if p.namespace != "" {
			kept = append(kept, p)
		} else if p.resource != "namespaces" {
			for _, p.namespace = range namespaces {
				kept = append(kept, p)
			}
		}
	}
	return kept
}

func checkPermissions(ctx context.Context, cluster kubernetes.Interface, needed []permission) error {
	missing := make([]string, len(needed))
	var reviews errgroup.Group
	for i, p := range needed {
		reviews.Go(func() error {
			denied, err := p.denied(ctx, cluster)
			if len(denied) > 0 {
				missing[i] = p.describe(denied)
			}
			return err
		})
	}
	if err := reviews.Wait(); err != nil {
		return fmt.Errorf("cannot ask the API server for this user's permissions: %w", err)
	}
	if missing = slices.DeleteFunc(missing, func(text string) bool { return text == "" }); len(missing) > 0 {
		return fmt.Errorf("this user is forbidden to %s. Grant that, as the roles in courier's Helm chart do", strings.Join(missing, ", "))
	}
	return nil
}

func (p permission) denied(ctx context.Context, cluster kubernetes.Interface) (verbs []string, err error) {
	resource, subresource, _ := strings.Cut(p.resource, "/")
	for verb := range strings.FieldsSeq(p.verbs) {
		review := &authorizationv1.SelfSubjectAccessReview{}
		review.Spec.ResourceAttributes = &authorizationv1.ResourceAttributes{
			Namespace: p.namespace, Verb: verb, Group: p.group, Resource: resource, Subresource: subresource,
		}
		if review, err = cluster.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{}); err != nil {
			return nil, err
		}
		if !review.Status.Allowed {
			verbs = append(verbs, verb)
		}
	}
	return verbs, nil
}
