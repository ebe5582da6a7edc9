package parity

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/test/internal/harness"
	"envshard.dev/envshard/test/internal/proxy"
)

// A fleet is the processes of one test, in one mode and one namespace.
type fleet struct {
	*testing.T
	journal
	cluster                *harness.Cluster
	mode, habit, namespace string
	// lease is the lease duration of the processes that start next.
	lease     time.Duration
	processes []*process
	version   int
}

// A process is one run of the operator, behind a proxy of its own.
type process struct {
	*harness.Process
	*proxy.Proxy
	fleet *fleet
	name  string
}

func newFleet(t *testing.T, cluster *harness.Cluster, mode, habit string) *fleet {
	f := &fleet{T: t, cluster: cluster, mode: mode, habit: habit, namespace: cluster.Namespace(t), lease: 6 * time.Second}
	f.journal = journal{path: filepath.Join(t.TempDir(), "journal"), process: "test"}
	return f
}

// start starts a process of prod. Later flags win over the fleet's.
func (f *fleet) start(flags ...string) *process {
	f.Helper()
	self, err := os.Executable()
	harness.Must(f, err)
	return f.startProgram(self, flags...)
}

func (f *fleet) startProgram(program string, flags ...string) *process {
	f.Helper()
	p := &process{fleet: f, name: "p" + strconv.Itoa(len(f.processes)+1)}
	var err error
	p.Proxy, err = proxy.Start(f.cluster.Config(), p.name)
	harness.Must(f, err)
	f.Cleanup(p.Close)
	kubeconfig := filepath.Join(f.TempDir(), "kubeconfig")
	harness.Must(f, p.WriteKubeconfig(kubeconfig))
	cmd := f.cluster.Command(f, f.cluster.Config(), program, append([]string{
		operatorName, "--mode", f.mode, "--habit", f.habit, "--name", p.name, "--journal", f.path,
		"--environment", "prod", "--lease-namespace", f.namespace, "--lease-duration", f.lease.String(), "--drain-timeout", "1s",
	}, flags...)...)
	cmd.Env = append(cmd.Env, "KUBECONFIG="+kubeconfig)
	p.Process = harness.Spawn(f, p.name, cmd)
	f.processes = append(f.processes, p)
	return p
}

var hasPartitions = regexp.MustCompile(`"Partitions assigned".*"count":[1-9]`)

// join is start for a process that the test needs at work. Under envshard it waits for the process's share.
func (f *fleet) join(flags ...string) *process {
	f.Helper()
	p := f.start(flags...)
	f.await("started", p.name, "")
	if f.mode == envshard {
		harness.Eventually(f, p.name+" to have partitions", func() error { return harness.Expect(hasPartitions.MatchString(p.Logs()), "it has none") })
	}
	return p
}

// freeze stops a process, which then runs no reconcile.
func (p *process) freeze() (thaw func()) {
	p.Send(syscall.SIGSTOP)
	p.fleet.note(frozen, p.name, "")
	return func() { p.Send(syscall.SIGCONT) }
}

// create makes ConfigMaps with the same data, and returns their names.
func (f *fleet) create(count int, data map[string]string) (names []string) {
	f.Helper()
	for i := range count {
		names = append(names, "object-"+strconv.Itoa(i))
		f.cluster.Create(f, &corev1.ConfigMap{ObjectMeta: f.meta(names[i]), Data: data})
	}
	return names
}

func (f *fleet) meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: f.namespace, Name: name}
}

func (f *fleet) get(name string) *corev1.ConfigMap {
	f.Helper()
	return read(f, name, &corev1.ConfigMap{})
}

func read[T client.Object](f *fleet, name string, object T) T {
	f.Helper()
	harness.Must(f, f.cluster.Client.Get(f.Context(), client.ObjectKey{Namespace: f.namespace, Name: name}, object))
	return object
}

func (f *fleet) patch(object client.Object, format string, args ...any) {
	f.Helper()
	harness.Must(f, f.cluster.Client.Patch(f.Context(), object, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, format, args...))))
}

// change gives ConfigMaps the next version of their data.
func (f *fleet) change(names ...string) {
	f.Helper()
	f.version++
	for _, name := range names {
		f.patch(&corev1.ConfigMap{ObjectMeta: f.meta(name)}, `{"data":{"version":"%d"}}`, f.version)
	}
}

// unserved returns the ConfigMaps whose version of the last change nobody has served.
func (f *fleet) unserved(names ...string) []string {
	entries := f.read(served)
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		return slices.ContainsFunc(entries, func(e entry) bool { return e.Key == name && e.Text == strconv.Itoa(f.version) })
	})
}

func (f *fleet) awaitServed(names ...string) {
	f.Helper()
	harness.Eventually(f, "the objects to be served", func() error {
		waiting := f.unserved(names...)
		return harness.Expect(len(waiting) == 0, "%d of %d wait: %v", len(waiting), len(names), waiting)
	})
}

// await returns the first entry of an event. An empty process or key stands for any.
func (f *fleet) await(event, process, key string) (found entry) {
	f.Helper()
	harness.Eventually(f, fmt.Sprintf("the event %q of %q for %q", event, process, key), func() error {
		entries := f.read(event)
		at := slices.IndexFunc(entries, func(e entry) bool { return e.Process == cmp.Or(process, e.Process) && e.Key == cmp.Or(key, e.Key) })
		if at >= 0 {
			found = entries[at]
		}
		return harness.Expect(at >= 0, "the journal has %d others", len(entries))
	})
	return found
}

const (
	// frozen is noted by the test. A process that wakes from that finds a new owner at work, in either mode.
	frozen = "frozen"
	// alive is noted by a reconcile that takes long. One that never ends has run until its last such sign.
	alive = "alive"
)

// expectOneOwner fails if two processes were ever in a reconcile of the same key.
func (f *fleet) expectOneOwner() {
	f.Helper()
	// latest has the process that last began each key, and excused those that were frozen.
	latest, excused, overlaps := map[string]string{}, map[string]bool{}, map[string]string{}
	for _, e := range f.read("") {
		switch e.Event {
		case frozen:
			excused[e.Key] = true
		case begin:
			latest[e.Key] = e.Process
		case alive, end:
			if latest[e.Key] != e.Process && !excused[e.Process] {
				overlaps[e.Key] = fmt.Sprintf("%s in %s beside %s", e.Key, e.Process, latest[e.Key])
			}
		}
	}
	if len(overlaps) > 0 {
		f.Errorf("%d objects had two owners: %v", len(overlaps), slices.Sorted(maps.Values(overlaps)))
	}
}

// awaitReady waits for a readiness probe, as a rolling update does.
func (f *fleet) awaitReady(address string) {
	f.Helper()
	harness.Eventually(f, "the readiness probe", func() error {
		response, err := http.Get("http://" + address + "/readyz")
		if err != nil {
			return err
		}
		defer response.Body.Close()
		return harness.Expect(response.StatusCode == http.StatusOK, "it answers %s", response.Status)
	})
}
