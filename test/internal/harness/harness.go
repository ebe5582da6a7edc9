// Package harness gives tests a real API server, and real processes to run
// against it. A test package shares one:
//
//	var cluster harness.Cluster
//
//	func TestMain(m *testing.M) { cluster.Main(m, harness.Options{}) }
//
// Tests run in parallel, each in a namespace of its own. One that stops or
// pauses the API server needs a cluster to itself, from Start.
package harness

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"testing"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"envshard.dev/envshard/internal/sandbox"
)

// Options configures a Cluster. The zero value works.
type Options struct {
	Sandbox sandbox.Options
	// CRDs are file systems of YAML files to apply, such as os.DirFS("testdata").
	CRDs []fs.FS
	// AddToScheme adds kinds to the built-in ones.
	AddToScheme []func(*runtime.Scheme) error
	// ControllerManager runs the garbage collector and the namespace controller.
	ControllerManager bool
}

// Cluster is a sandbox, with helpers that fail the test instead of returning an error.
type Cluster struct {
	*sandbox.Cluster
	// Client is the administrator's, and has no cache.
	Client client.WithWatch
	Scheme *runtime.Scheme

	builds sync.Map // package path → func() (string, error)
}

// Main starts the cluster, runs the package's tests and exits.
func (c *Cluster) Main(m *testing.M, options Options) {
	// Without a logger controller-runtime prints a stack trace after 30 s. It
	// keeps the first that it is given, so a package may set its own before.
	log.SetLogger(logr.Discard())
	if err := c.start(context.Background(), options); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	code := m.Run()
	c.Stop()
	os.Exit(code)
}

// Start starts a cluster that ends with the test.
func Start(t testing.TB, options Options) *Cluster {
	t.Helper()
	log.SetLogger(logr.Discard())
	c := &Cluster{}
	Must(t, c.start(t.Context(), options))
	t.Cleanup(c.Stop)
	return c
}

func (c *Cluster) start(ctx context.Context, options Options) (err error) {
	if options.Sandbox.Progress == nil {
		options.Sandbox.Progress = os.Stderr
	}
	if c.Cluster, err = sandbox.Start(ctx, options.Sandbox); err != nil {
		return err
	}
	defer func() {
		if err != nil {
			c.Stop()
		}
	}()
	for _, crds := range options.CRDs {
		if err := c.InstallCRDs(ctx, crds); err != nil {
			return err
		}
	}
	if options.ControllerManager {
		if _, err := c.StartControllerManager(ctx); err != nil {
			return err
		}
	}
	c.Scheme = runtime.NewScheme()
	kinds := append(runtime.SchemeBuilder{clientgoscheme.AddToScheme}, options.AddToScheme...)
	if err := kinds.AddToScheme(c.Scheme); err != nil {
		return err
	}
	c.Client, err = client.NewWithWatch(c.Config(), client.Options{Scheme: c.Scheme})
	return err
}

// Must ends the test if err is not nil.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
