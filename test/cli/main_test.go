// Package cli tests the built envshard on a real API server. Its subject is a
// small operator of Tokens, which each test runs under a name of its own.
//
// The sandbox and the demo are tested with the installed programs, in ../install.
package cli

import (
	"flag"
	"fmt"
	"io/fs"
	"os"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime"

	"envshard.dev/envshard/deploy"
	"envshard.dev/envshard/internal/courier/api/v1alpha1"
	"envshard.dev/envshard/test/internal/harness"
)

var (
	cluster  harness.Cluster
	fullSize = flag.Bool("full-size", false, "Use 10,000 objects and a breakpoint of minutes, and check times.")
	update   = flag.Bool("update", false, "Rewrite the files in testdata. A released field must stay as it is.")
)

func scale[T int | time.Duration](quick, full T) T {
	if *fullSize {
		return full
	}
	return quick
}

// onlyAtFullSize leaves a test to "make test-cli-full", whose pattern must have its name.
func onlyAtFullSize(t *testing.T, why string) {
	t.Helper()
	if !*fullSize {
		t.Skipf("%s: pass -full-size", why)
	}
}

// leaseDuration is the default. A shorter one would lapse on a busy machine.
const leaseDuration = 10 * time.Second

// expectWithin logs a time, and checks it where the machine may be taken to be idle.
func expectWithin(t *testing.T, what string, took, limit time.Duration) {
	t.Helper()
	t.Logf("%s took %s", what, took.Round(10*time.Millisecond))
	if *fullSize && took > limit {
		t.Errorf("want at most %s", limit)
	}
}

// operators are the programs that this binary can be, by its first argument.
var operators = map[string]func(name string, args []string) error{"operator": runOperator, "patient": runPatient}

// TestMain is also the operators' main function.
func TestMain(m *testing.M) {
	if len(os.Args) > 1 && operators[os.Args[1]] != nil {
		if err := operators[os.Args[1]](os.Args[2], os.Args[3:]); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	// The tests mostly wait, so more of them fit than there are cores.
	if err := flag.Set("test.parallel", "12"); err != nil {
		panic(err)
	}
	cluster.Main(m, harness.Options{
		CRDs:        []fs.FS{deploy.CRDs()},
		AddToScheme: []func(*runtime.Scheme) error{v1alpha1.AddToScheme},
	})
}
