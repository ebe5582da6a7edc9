package faults

import (
	"flag"
	"fmt"
	"os"
	"testing"
	"time"

	"envshard.dev/envshard/internal/sandbox"
	"envshard.dev/envshard/test/internal/harness"
	"envshard.dev/envshard/test/internal/subject"
)

const (
	// defaultLease is the library's default, for the scenarios that may wait.
	defaultLease = 10 * time.Second
	shortLease   = 4 * time.Second
	// endlessLease outlasts the test, so nothing in it is the work of a Lease that ran out.
	endlessLease = 10 * time.Minute
)

var (
	all  = flag.Bool("all", false, "also run the scenarios that wait for many seconds")
	etcd = flag.String("etcd", "", "the path of an etcd to use in place of the installed one")

	shared harness.Cluster
)

// TestMain is also the operator's main function. The test binary runs itself,
// so the processes have its race detector and any overlay that it was built with.
func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == subject.Operator {
		if err := subject.Run(os.Args[2:]); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	flag.Parse()
	shared.Main(m, clusterOptions())
}

func clusterOptions() harness.Options {
	return harness.Options{Sandbox: sandbox.Options{EtcdBinary: *etcd, AuditResponses: true}}
}

// quick sets up a scenario that always runs.
func quick(t *testing.T, lease time.Duration) *fleet {
	t.Parallel()
	return newFleet(t, &shared, lease)
}

// slow sets up a scenario that waits for Leases of the default duration.
func slow(t *testing.T) *fleet {
	optional(t)
	return newFleet(t, &shared, defaultLease)
}

// isolated is slow with an API server of the scenario's own, to do harm to.
func isolated(t *testing.T) *fleet {
	optional(t)
	return newFleet(t, harness.Start(t, clusterOptions()), defaultLease)
}

func optional(t *testing.T) {
	if !*all {
		t.Skip(`it waits for many seconds: run "make faults"`)
	}
	t.Parallel()
}
