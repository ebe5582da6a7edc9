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

const (
	preflightTimeout = 30 * time.Second
	// crdTimeout is as long as a cache may take to sync.
	crdTimeout = 2 * time.Minute
)

// preflight turns what would be minutes of retries in the log into one error.
func preflight(ctx context.Context, config *rest.Config, options controller.Options) error {
	leaseNamespace := options.LeaseNamespace
	config = rest.CopyConfig(config)
	config.QPS = -1
	cluster, err := kubernetes.NewForConfig(config)
	if err != nil {
		return fmt.Errorf("cannot use the kubeconfig: %w", err)
	}

	if err := awaitCRDs(ctx, cluster, config.Host); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, preflightTimeout)
	defer cancel()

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

// awaitCRDs waits, because one "kubectl apply" can start courier before its CRDs are served.
func awaitCRDs(ctx context.Context, cluster kubernetes.Interface, host string) error {
	for began, logged := time.Now(), false; ; logged = true {
		var served metav1.APIResourceList
		err := cluster.Discovery().RESTClient().Get().AbsPath("/apis", v1alpha1.GroupVersion.String()).Timeout(preflightTimeout).Do(ctx).Into(&served)
		if err != nil && !apierrors.IsNotFound(err) {
			return fmt.Errorf("cannot use the API server at %s: %w. Check --kubeconfig or KUBECONFIG", host, err)
		}
		missing := slices.DeleteFunc([]string{"tokens", "exports"}, func(name string) bool {
			return slices.ContainsFunc(served.APIResources, func(r metav1.APIResource) bool { return r.Name == name })
		})
		if len(missing) == 0 {
			return nil
		}
		err = fmt.Errorf(`the CRD %s.%s is not installed. Run "kubectl apply -f deploy/crds"`, missing[0], v1alpha1.GroupVersion.Group)
		if time.Since(began) >= crdTimeout {
			return err
		}
		if !logged {
			log.FromContext(ctx).Info("Waiting for a kind to be served", "reason", err.Error(), "timeout", crdTimeout.String())
		}
		select {
		case <-time.After(time.Second):
		case <-ctx.Done():
			return err
		}
	}
}

// lentNamespaces returns those that "envshard borrow" or "envshard diff" has limited the cache to, if any.
func lentNamespaces() []string {
	return strings.Fields(strings.ReplaceAll(strings.ToLower(os.Getenv("ENVSHARD_LENT_NAMESPACES")), ",", " "))
}

func isDefault(options controller.Options) bool {
	environment := strings.TrimSpace(options.Environment)
	return environment == "" || strings.EqualFold(environment, strings.TrimSpace(cmp.Or(options.DefaultEnvironment, "prod")))
}
