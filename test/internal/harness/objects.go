package harness

import (
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/internal/sandbox"
)

// Namespace creates a namespace named after the test. The name is unique and at
// most 30 characters long, so it serves as an operator's or a user's name too.
func (c *Cluster) Namespace(t testing.TB) string {
	t.Helper()
	name := strings.ToLower(strings.TrimPrefix(t.Name(), "Test"))
	name = regexp.MustCompile("[^a-z0-9]+").ReplaceAllString(name, "-")
	name = strings.Trim(name[:min(len(name), 24)], "-")
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: name + "-"}}
	c.Create(t, namespace)
	return namespace.Name
}

// Create creates objects as the administrator.
func (c *Cluster) Create(t testing.TB, objects ...client.Object) {
	t.Helper()
	for _, object := range objects {
		Must(t, c.Client.Create(t.Context(), object))
	}
}

// As returns the configuration of a user who has only what RBAC grants.
func (c *Cluster) As(t testing.TB, user string, groups ...string) *rest.Config {
	t.Helper()
	config, err := c.User(user, groups...)
	Must(t, err)
	return config
}

// AsAdmin returns the configuration of a user who may do anything, and whose
// name marks its requests in the audit log.
func (c *Cluster) AsAdmin(t testing.TB, user string) *rest.Config {
	t.Helper()
	return c.As(t, user, sandbox.AdminGroup)
}

// KubeconfigFor returns the path of a kubeconfig file for config.
func (c *Cluster) KubeconfigFor(t testing.TB, config *rest.Config) string {
	t.Helper()
	path, err := c.Kubeconfig(config)
	Must(t, err)
	return path
}
