// Package deploy_test installs the Helm chart and the kustomize base with the
// real helm and kubectl. No pod runs here, so courier runs as a process with
// the pod's arguments and the pod's account.
package deploy_test

import (
	"errors"
	"io"
	"os/exec"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"

	"envshard.dev/envshard/internal/courier/api/v1alpha1"
	"envshard.dev/envshard/internal/sandbox"
	"envshard.dev/envshard/test/internal/harness"
)

var cluster harness.Cluster

func TestMain(m *testing.M) {
	cluster.Main(m, harness.Options{
		AddToScheme: []func(*runtime.Scheme) error{v1alpha1.AddToScheme},
		Sandbox: sandbox.Options{
			AuditReads: true,
			// OpenShift has this on. It asks more of whoever sets an ownerReference.
			APIServerFlags: []string{"--enable-admission-plugins=OwnerReferencesPermissionEnforcement"},
		},
	})
}

// command returns a command for helm or kubectl that runs in deploy/.
func command(t *testing.T, program string, args ...string) *exec.Cmd {
	t.Helper()
	cmd := cluster.Command(t, cluster.Config(), harness.Tool(t, program), args...)
	cmd.Dir = harness.Root(t, "deploy")
	return cmd
}

// render runs a command that prints objects, and returns them by KIND/NAME.
func render(t *testing.T, program string, args ...string) map[string]*unstructured.Unstructured {
	t.Helper()
	documents := yaml.NewYAMLToJSONDecoder(strings.NewReader(harness.Output(t, command(t, program, args...))))
	objects := map[string]*unstructured.Unstructured{}
	for {
		object := &unstructured.Unstructured{}
		err := documents.Decode(&object.Object)
		if errors.Is(err, io.EOF) {
			return objects
		}
		harness.Must(t, err)
		if len(object.Object) > 0 {
			objects[object.GetKind()+"/"+object.GetName()] = object
		}
	}
}

// template renders the chart with some flags.
func template(t *testing.T, flags ...string) map[string]*unstructured.Unstructured {
	t.Helper()
	return render(t, "helm", append([]string{"template", "courier", "helm/courier", "--namespace=courier-system"}, flags...)...)
}
