package pods

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"envshard.dev/envshard/test/internal/harness"
)

// checkInside returns an error unless this process is in the PID namespace of
// the private node in dir. There, every process ID is one of that node's.
func checkInside(dir string) error {
	ours, err := os.Readlink("/proc/self/ns/pid")
	nodes, _ := os.ReadFile(filepath.Join(dir, "pid-namespace"))
	if dir == "" || err != nil || ours != strings.TrimSpace(string(nodes)) {
		return errors.New(`this test is not inside a private node. Run it with "make test-pods", or under "hack/node.sh run"`)
	}
	return nil
}

// Process is a process of the private node.
type Process struct {
	process *os.Process
	name    string
}

// Process returns the process that a pod's first container has now. It can
// still be signalled after the Pod has been deleted. On any cluster but the
// private node, the test is skipped.
func (c *Cluster) Process(t testing.TB, pod corev1.Pod) *Process {
	t.Helper()
	statuses := pod.Status.ContainerStatuses
	if len(statuses) == 0 || statuses[0].State.Running == nil {
		t.Fatalf("%s is not running: %s", pod.Name, &pod.Status)
	}
	id := strings.TrimPrefix(statuses[0].ContainerID, "containerd://")
	return c.process(t, pod.Name, filepath.Join("/run/containerd/io.containerd.runtime.v2.task/k8s.io", id, "init.pid"))
}

// Kubelet returns the private node's kubelet, for SIGSTOP and SIGCONT. While it
// is stopped, containers run on, no Pod's status changes, and no log can be
// read. On any other cluster, the test is skipped.
func (c *Cluster) Kubelet(t testing.TB) *Process {
	t.Helper()
	return c.process(t, "the kubelet", filepath.Join(c.node, "kubelet.pid"))
}

func (c *Cluster) process(t testing.TB, name, pidFile string) *Process {
	t.Helper()
	if c.node == "" {
		t.Skip("processes are signalled only on the private node")
	}
	text, err := os.ReadFile(pidFile)
	if err != nil {
		t.Fatalf("cannot find the process of %s, which may have ended since its status was read: %v", name, err)
	}
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil || pid <= 1 {
		t.Fatalf("%s has no process ID: %q", pidFile, text)
	}
	process, err := os.FindProcess(pid)
	harness.Must(t, err)
	// The node may outlive the test, and the next test needs nothing left frozen.
	t.Cleanup(func() { _ = process.Signal(syscall.SIGCONT) })
	return &Process{process: process, name: fmt.Sprintf("%s (process %d)", name, pid)}
}

// Send sends a signal, such as SIGKILL, SIGSTOP or SIGCONT. A process that is
// left stopped continues when the test ends.
func (p *Process) Send(t testing.TB, signal os.Signal) {
	t.Helper()
	if err := p.process.Signal(signal); err != nil {
		t.Fatalf("cannot signal %s: %v", p.name, err)
	}
}
