package pods

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"envshard.dev/envshard/test/internal/harness"
)

func TestOnlyTheNodesOwnPIDNamespaceIsInside(t *testing.T) {
	dir := t.TempDir()
	harness.Must(t, os.WriteFile(filepath.Join(dir, "pid-namespace"), []byte("pid:[1]\n"), 0o600))
	for _, dir := range []string{"", t.TempDir(), dir} {
		if checkInside(dir) == nil {
			t.Errorf("%q was taken for the node that this process is in", dir)
		}
	}
}

func TestAWorkloadCanBeFrozenAndKilled(t *testing.T) {
	c := Connect(t)
	namespace := c.Namespace(t)
	deployment := c.Deploy(t, Workload{
		Namespace: namespace, Name: "ticker", Replicas: 2, Args: []string{"$(POD_NAME)"},
		Image:        c.Image(t, "envshard.dev/envshard/test/pods/internal/ticker"),
		Rules:        []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"pods"}, Verbs: []string{"list"}}},
		ClusterRules: []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"namespaces"}, Verbs: []string{"list"}}},
	})
	pods := deployment.Pods(t)
	victim, bystander := pods[0], pods[1]
	greeting := fmt.Sprintf("[%s] user 65532 has roots: true", victim.Name)
	harness.Eventually(t, "the first line", func() error {
		logs := c.Logs(t, victim)
		return harness.Expect(strings.HasPrefix(logs, greeting), "the log begins %.100q", logs)
	})
	for question, want := range map[string]string{"pods -n " + namespace: "yes", "pods -A": "no", "namespaces -A": "yes"} {
		args := strings.Fields("auth can-i list " + question + " --as system:serviceaccount:" + namespace + ":ticker")
		if got := harness.Run(t, c.Command(t, "kubectl", args...)); strings.TrimSpace(got.Stdout) != want {
			t.Errorf("may it list %s? Got %+v", question, got)
		}
	}

	process, kubelet := c.Process(t, victim), c.Kubelet(t)
	process.Send(t, syscall.SIGSTOP)
	awaitStopped(t, process)
	harness.Eventually(t, "one pod to print while the other does not", func() error {
		frozen, running := c.Logs(t, victim), c.Logs(t, bystander)
		harness.Eventually(t, "ten more lines", func() error {
			return harness.Expect(len(c.Logs(t, bystander)) >= len(running)+20, "there are fewer")
		})
		return harness.Expect(c.Logs(t, victim) == frozen, "both print")
	})

	kubelet.Send(t, syscall.SIGSTOP)
	awaitStopped(t, kubelet)
	process.Send(t, syscall.SIGKILL)
	status := func() corev1.ContainerStatus { return deployment.Pods(t)[0].Status.ContainerStatuses[0] }
	harness.Consistently(t, "no word of the death", 3*time.Second, func() error {
		s := status()
		return harness.Expect(s.State.Running != nil && s.RestartCount == 0, "the status is %s", &s)
	})
	kubelet.Send(t, syscall.SIGCONT)
	harness.Eventually(t, "the restart", func() error {
		s := status()
		last := s.LastTerminationState.Terminated
		return harness.Expect(s.State.Running != nil && last != nil && last.ExitCode == 128+9, "the status is %s", &s)
	})
	if logs := c.PreviousLogs(t, victim); !strings.HasPrefix(logs, greeting) {
		t.Errorf("the dead container's log begins %.100q", logs)
	}
}

func awaitStopped(t *testing.T, p *Process) {
	t.Helper()
	harness.Eventually(t, p.name+" to stop", func() error {
		proc, err := procfs.NewProc(p.process.Pid)
		harness.Must(t, err)
		stat, err := proc.Stat()
		harness.Must(t, err)
		return harness.Expect(stat.State == "T", "its state is %s", stat.State)
	})
}
