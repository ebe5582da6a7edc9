// Package courier tests the built courier on a real API server, with a real
// garbage collector and namespace controller.
//
// Each test runs an environment of its own and routes its namespaces to it, so
// all share one cluster. ENVSHARD_CACHE=partitioned selects the other cache.
package courier

import (
	"flag"
	"io/fs"
	"os"
	"testing"

	"k8s.io/apimachinery/pkg/runtime"

	"envshard.dev/envshard/deploy"
	"envshard.dev/envshard/internal/courier/api/v1alpha1"
	"envshard.dev/envshard/internal/sandbox"
	"envshard.dev/envshard/test/internal/harness"
)

const leaseNamespace = "courier-system"

var (
	cluster  harness.Cluster
	fullSize = flag.Bool("full-size", false, "Run the tests that have a size at their largest.")
)

func scale(quick, full int) int {
	if *fullSize {
		return full
	}
	return quick
}

func TestMain(m *testing.M) {
	// The tests mostly wait, so more of them fit than there are cores.
	if err := flag.Set("test.parallel", "12"); err != nil {
		panic(err)
	}
	cluster.Main(m, harness.Options{
		CRDs:              []fs.FS{deploy.CRDs(), os.DirFS("testdata")},
		AddToScheme:       []func(*runtime.Scheme) error{v1alpha1.AddToScheme},
		ControllerManager: true,
		Sandbox: sandbox.Options{APIServerFlags: []string{
			"--service-account-max-token-expiration=2h",
			"--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
		}},
	})
}
