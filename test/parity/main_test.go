package parity

import (
	"flag"
	"fmt"
	"os"
	"testing"

	"envshard.dev/envshard/test/internal/harness"
)

const (
	leaderElection = "leader-election"
	envshard       = "envshard"
)

var (
	all = flag.Bool("all", false, "run every case, and under leader election too")

	shared harness.Cluster
)

// TestMain is also the operator's main function: the test binary runs itself.
func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == operatorName {
		if err := runOperator(os.Args[2:]); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	flag.Parse()
	shared.Main(m, harness.Options{})
}

// quick runs a case under envshard, and with -all under leader election too.
func quick(t *testing.T, habit string, test func(*fleet)) {
	t.Parallel()
	for _, mode := range []string{envshard, leaderElection} {
		t.Run(mode, func(t *testing.T) {
			if mode == leaderElection {
				skipUnlessAll(t)
			}
			t.Parallel()
			test(newFleet(t, &shared, mode, habit))
		})
	}
}

// slow is quick for a case that runs only with -all.
func slow(t *testing.T, habit string, test func(*fleet)) {
	skipUnlessAll(t)
	quick(t, habit, test)
}

func skipUnlessAll(t *testing.T) {
	if !*all {
		t.Skip(`it waits for many seconds: run "make parity"`)
	}
}
