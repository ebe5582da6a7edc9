package harness

import (
	"os"
	"path/filepath"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A TerminationLog is that of a container for which the test plays the kubelet.
// "make test-pods" has a real one.
type TerminationLog struct {
	Path    string
	t       testing.TB
	cluster *Cluster
	pod     *corev1.Pod
}

// NewTerminationLog makes an empty log, and its Pod.
func NewTerminationLog(t testing.TB, c *Cluster, namespace string) TerminationLog {
	t.Helper()
	l := TerminationLog{filepath.Join(t.TempDir(), "termination-log"), t, c, &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, GenerateName: "replica-"},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "operator", Image: "operator"}}},
	}}
	Must(t, os.WriteFile(l.Path, nil, 0o600))
	c.Create(t, l.pod)
	return l
}

// Text returns what the log has now.
func (l TerminationLog) Text() string {
	text, err := os.ReadFile(l.Path)
	Must(l.t, err)
	return string(text)
}

// Report says in the Pod's status that the container has ended.
func (l TerminationLog) Report() {
	l.pod.Status.ContainerStatuses = []corev1.ContainerStatus{{
		Name: "operator", State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 137, Message: l.Text()}},
	}}
	Must(l.t, l.cluster.Client.Status().Update(l.t.Context(), l.pod))
}
