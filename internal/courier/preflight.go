package courier

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"envshard.dev/envshard/controller"
	"envshard.dev/envshard/internal/courier/api/v1alpha1"
)

const preflightTimeout = 30 * time.Second

// preflight turns what would be minutes of retries in the log into one error.
func preflight(ctx context.Context, config *rest.Config, options controller.Options) error {
	leaseNamespace := options.LeaseNamespace
	config = rest.CopyConfig(config)
	config.QPS = -1
	cluster, err := kubernetes.NewForConfig(config)
	if err != nil {
		return fmt.Errorf("cannot use the kubeconfig: %w", err)
	}

	ctx, cancel := context.WithTimeout(ctx, preflightTimeout)
	defer cancel()
	if err := checkCRDs(ctx, cluster, config.Host); err != nil {
		return err
	}

	needed := permissions(leaseNamespace)
	if lent := lentNamespaces(); len(lent) > 0 && (controller.IsShadow(ctx) || !isDefault(options)) {
		needed = readsIn(lent, needed)
	}
	if controller.IsShadow(ctx) {
		needed = slices.DeleteFunc(needed, func(p permission) bool { return p.resource == "leases" })
	}
	if err := checkPermissions(ctx, cluster, needed); err != nil {
		// A developer may be allowed to write only where the borrowed objects are.
		if isDefault(options) || checkPermissions(ctx, cluster, withoutWritesEverywhere(needed)) != nil {
			return err
		}
		log.FromContext(ctx).Info("Objects can be worked on only in the namespaces where this user may write", "cause", err.Error())
	}

	// Any other failure, such as a name that is not valid, is the library's to explain.
	if _, err := cluster.CoreV1().Namespaces().Get(ctx, leaseNamespace, metav1.GetOptions{}); apierrors.IsNotFound(err) {
		return fmt.Errorf(`the Lease namespace %q does not exist. Run "kubectl create namespace %[1]s", or name another with --lease-namespace`, leaseNamespace)
	}
	return nil
}

// checkCRDs only logs a CRD that is missing, with the command that installs it. One "kubectl apply"
// can start courier before its CRDs are served, and the library waits for them.
func checkCRDs(ctx context.Context, cluster kubernetes.Interface, host string) error {
	var served metav1.APIResourceList
	err := cluster.Discovery().RESTClient().Get().AbsPath("/apis", v1alpha1.GroupVersion.String()).Do(ctx).Into(&served)
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("cannot use the API server at %s: %w. Check --kubeconfig or KUBECONFIG", host, err)
	}
	for _, name := range []string{"tokens", "exports"} {
		if !slices.ContainsFunc(served.APIResources, func(r metav1.APIResource) bool { return r.Name == name }) {
			log.FromContext(ctx).Info("A CRD is missing", "reason",
				fmt.Sprintf(`the CRD %s.%s is not installed. Run "kubectl apply -f deploy/crds"`, name, v1alpha1.GroupVersion.Group))
		}
	}
	return nil
}

// lentNamespaces returns those that "envshard borrow" or "envshard diff" has limited the cache to, if any.
func lentNamespaces() []string {
	return strings.Fields(strings.ReplaceAll(strings.ToLower(os.Getenv("ENVSHARD_LENT_NAMESPACES")), ",", " "))
}

func isDefault(options controller.Options) bool {
	environment := strings.TrimSpace(options.Environment)
	return environment == "" || strings.EqualFold(environment, strings.TrimSpace(cmp.Or(options.DefaultEnvironment, "prod")))
}
