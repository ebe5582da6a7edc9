package faults

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"envshard.dev/envshard/test/internal/harness"
	"envshard.dev/envshard/test/internal/history"
	"envshard.dev/envshard/test/internal/proxy"
	"envshard.dev/envshard/test/internal/subject"
)

// A fleet is one operator's processes, objects and Leases, in a namespace of
// their own. Only the test's goroutine uses it. A scenario must defer judge.
type fleet struct {
	t         *testing.T
	cluster   *harness.Cluster
	namespace string
	lease     time.Duration
	// program is what start runs.
	program string
	// mayOverrun lets a process exit because it has lost its Lease, and its work does not stop.
	mayOverrun bool

	replicas []*replica
	// wants has the latest change to each object that the test has not deleted.
	wants   map[string]int
	created int
	deleted []string

	log  *history.Log
	tail history.Tail
	past history.History
}

func newFleet(t *testing.T, cluster *harness.Cluster, lease time.Duration) *fleet {
	program, err := os.Executable()
	harness.Must(t, err)
	f := &fleet{
		t: t, cluster: cluster, namespace: cluster.Namespace(t), lease: lease, program: program,
		wants: map[string]int{}, tail: history.Tail{Path: filepath.Join(t.ArtifactDir(), "history.jsonl")},
		past: history.History{Margin: lease / 10},
	}
	f.log, err = history.OpenLog(f.tail.Path)
	harness.Must(t, err)
	t.Cleanup(func() { _ = f.log.Close() })
	return f
}

// history returns what has happened so far.
func (f *fleet) history() *history.History {
	harness.Must(f.t, f.tail.Read(f.past.Add))
	return &f.past
}

// A replica is one process, behind its proxy.
type replica struct {
	*harness.Process
	*proxy.Proxy
	fleet             *fleet
	name, environment string
	// ended says that the test ended it. No other may exit.
	ended bool
}

// start starts a process and does not wait for it. Later flags override earlier ones.
func (f *fleet) start(environment string, flags ...string) *replica {
	r := &replica{fleet: f, name: fmt.Sprintf("%s-%d", environment, len(f.replicas)+1), environment: environment}
	var err error
	r.Proxy, err = proxy.Start(f.cluster.Config(), r.name)
	harness.Must(f.t, err)
	f.t.Cleanup(r.Close)
	kubeconfig := filepath.Join(f.t.TempDir(), "kubeconfig")
	harness.Must(f.t, r.WriteKubeconfig(kubeconfig))

	f.log.Record(history.Event{Kind: history.Started, Process: r.name, Environment: environment})
	r.Process = harness.Spawn(f.t, r.name, f.cluster.Command(f.t, f.cluster.Config(), f.program, append([]string{
		subject.Operator, "--name", r.name, "--environment", environment, "--kubeconfig", kubeconfig,
		"--namespace", f.namespace, "--lease-namespace", f.namespace, "--lease-duration", f.lease.String(),
		"--history", f.tail.Path,
	}, flags...)...))
	f.replicas = append(f.replicas, r)
	return r
}

// join starts a process and waits for its share, so the first to join leads.
func (f *fleet) join(environment string, flags ...string) *replica {
	f.t.Helper()
	r := f.start(environment, flags...)
	f.awaitBalance()
	return r
}

// running returns the processes of an environment, or of all for "".
func (f *fleet) running(environment string) []*replica {
	return slices.DeleteFunc(slices.Clone(f.replicas), func(r *replica) bool {
		return r.ended || r.overran() || (environment != "" && r.environment != environment)
	})
}

// overran reports whether the process has exited, and was allowed to.
func (r *replica) overran() bool {
	return r.fleet.mayOverrun && !r.Running() && strings.Contains(r.Tail(5), "has work that does not stop")
}

func (r *replica) note(kind history.Kind) {
	r.fleet.log.Record(history.Event{Kind: kind, Process: r.name})
}

// kill is kill -9.
func (r *replica) kill() {
	harness.Must(r.fleet.t, r.Died())
	r.Kill()
	r.ended = true
	r.note(history.Exited)
}

// terminate sends SIGTERM, and waits for a clean exit.
func (r *replica) terminate() {
	r.fleet.t.Helper()
	r.Send(syscall.SIGTERM)
	r.awaitExit()
}

func (r *replica) awaitExit() {
	r.fleet.t.Helper()
	if code := r.ExitCode(); code != 0 && !r.overran() {
		r.fleet.t.Fatalf("%s exited with %d", r.name, code)
	}
	r.ended = true
	r.note(history.Exited)
}

// freeze stops the process as a breakpoint or a closed lid would.
func (r *replica) freeze() (thaw func()) {
	r.note(history.Frozen)
	r.Send(syscall.SIGSTOP)
	return func() {
		r.note(history.Thawed)
		r.Send(syscall.SIGCONT)
	}
}
