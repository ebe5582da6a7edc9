package courier

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"envshard.dev/envshard/controller/courier/api/v1alpha1"
)

const preflightTimeout = 30 * time.Second

// preflight turns what would be minutes of retries in the log into one error.
func preflight(ctx context.Context, config *rest.Config, leaseNamespace string) error {
	ctx, cancel := context.WithTimeout(ctx, preflightTimeout)
	defer cancel()
	config = rest.CopyConfig(config)
	config.QPS = -1
	cluster, err := kubernetes.NewForConfig(config)
	if err != nil {
		return fmt.Errorf("cannot use the kubeconfig: %w", err)
	}

	var served metav1.APIResourceList
	err = cluster.RESTClient().Get().AbsPath("/apis", v1alpha1.GroupVersion.String()).Do(ctx).Into(&served)
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("cannot use the API server at %s: %w. Check --kubeconfig or KUBECONFIG", config.Host, err)
	}
	for _, name := range []string{"tokens", "exports"} {
		if !slices.ContainsFunc(served.APIResources, func(r metav1.APIResource) bool { return r.Name == name }) {
			return fmt.Errorf(`the CRD %s.%s is not installed. Run "kubectl apply -f deploy/crds"`, name, v1alpha1.GroupVersion.Group)
		}
	}

	if err := checkPermissions(ctx, cluster, permissions(leaseNamespace)); err != nil {
		return err
	}

	// Any other failure, such as a name that is not valid, is the library's to explain.
	if _, err := cluster.CoreV1().Namespaces().Get(ctx, leaseNamespace, metav1.GetOptions{}); apierrors.IsNotFound(err) {
		return fmt.Errorf(`the Lease namespace %q does not exist. Run "kubectl create namespace %[1]s", or name another with --lease-namespace`, leaseNamespace)
	}
	return nil
}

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
		{leaseNamespace, "coordination.k8s.io", "leases", "get list watch create update delete"},
		{"", "", "namespaces", "get list watch"},
		{"", "", "events", "create patch"},
		{"", group, "tokens", "get list watch patch"},
		{"", group, "tokens/status", "patch"},
		{"", group, "exports", "get list watch patch"},
		{"", group, "exports/status", "patch"},
		{"", "", "secrets", "get list watch create update patch delete"},
		{"", "", "configmaps", "get list watch create update patch delete"},
		{"", "", "serviceaccounts", "get list watch"},
		{"", "", "serviceaccounts/token", "create"},
	}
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
