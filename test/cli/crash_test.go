package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"envshard.dev/envshard/test/internal/harness"
)

// A container is a process for which the test plays the kubelet. "make test-pods" has a real one.
type container struct {
	*harness.Process
	s   *site
	pod *corev1.Pod
	log string
}

func (s *site) startContainer(flags ...string) container {
	c := container{s: s, log: filepath.Join(s.t.TempDir(), "termination-log"), pod: &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: s.leaseNamespace, GenerateName: "replica-"},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "operator", Image: "operator"}}},
	}}
	harness.Must(s.t, os.WriteFile(c.log, nil, 0o600))
	cluster.Create(s.t, c.pod)
	c.Process = s.start("prod", append(flags, "--crash-note", c.log)...)
	return c
}

// reportEnd waits for the process to end, and puts its termination log into its Pod's status.
func (c container) reportEnd() {
	c.ExitCode()
	message, err := os.ReadFile(c.log)
	harness.Must(c.s.t, err)
	c.pod.Status.ContainerStatuses = []corev1.ContainerStatus{{
		Name: "operator", State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 137, Message: string(message)}},
	}}
	harness.Must(c.s.t, cluster.Client.Status().Update(c.s.t.Context(), c.pod))
}

// The Lease lasts longer than the test waits, so only the proof can move the objects.
func TestAPodsStatusMovesADeadReplicasObjects(t *testing.T) {
	s := newSite(t)
	names := numbered(10)
	s.create(names...)
	leader := s.startContainer("--lease-duration", "10m")
	s.await("prod", names...)
	peer := s.startContainer()
	leader.Kill()
	s.unsign(names...)
	leader.reportEnd()
	// The leader may have died in one reconcile, of what the peer's arrival did not move.
	harness.Eventually(t, "the peer to reconcile the objects", func() error {
		waiting := map[string]bool{}
		for _, name := range names {
			if signedBy(s.get(name)) != "prod" {
				waiting[s.partition(name).String()] = true
			}
		}
		return harness.Expect(len(waiting) <= 1, "the partitions %v wait", waiting)
	})

	peer.Terminate()
	if message, err := os.ReadFile(peer.log); len(message) > 0 || err != nil {
		t.Errorf("after an orderly stop the termination log has %q: %v", message, err)
	}
}

func TestAnObjectThatCrashesItsOwnersIsQuarantined(t *testing.T) {
	for _, how := range []string{"kill", "panic"} {
		t.Run(how, func(t *testing.T) {
			s := newSite(t)
			s.create("healthy", "bad")
			owner := s.startContainer()
			s.await("prod", "healthy", "bad")
			s.annotate("bad", crash, how)
			metrics := harness.FreeAddress(t)
			for _, address := range []string{"0", metrics} {
				owner.reportEnd()
				owner = s.startContainer("--metrics-bind-address", address)
			}
			awaitSeries(t, metrics, "envshard_objects_paused", `reason="Quarantined"`, "} 1")
			s.expectUnreconciled("bad", "healthy")
			expectEqual(t, "problems", reasons(s.status().Problems), "Quarantined bad")
			expectText(t, s.run("explain token/bad").Stdout, "Paused: by prod/", "envshard resume")
			harness.Eventually(t, "an Event", func() error {
				events := s.kubectl("", "get", "events", "-n", s.name, "--field-selector", "reason=Quarantined,involvedObject.name=bad", "-o", "name")
				return harness.Expect(events != "", "there is none")
			})

			if how == "kill" {
				s.annotate("bad", crash, "")
				s.await("prod", "bad")
			} else {
				// A new version gets its try, and is no better here.
				owner.Terminate()
				s.startContainer("--version", "v2").AwaitLog("panic: it has the annotation")
			}
			s.expectAnnotation("bad", "paused", "")
		})
	}
}

func TestWithoutPermissionToWatchPodsAnInstanceWorksAsEver(t *testing.T) {
	s := newSite(t)
	s.create("a")
	s.account = cluster.As(t, s.name+"-operator")
	roles := s.run("rbac production --kind tokens.courier.envshard.dev -o json" + s.named()).Stdout
	expectText(t, roles, `"pods"`)
	s.kubectl(strings.Replace(roles, `"pods"`, `"podtemplates"`, 1), "create", "--validate=false", "-f", "-")
	role, user := "envshard-"+s.name+"-production", "--user="+s.name+"-operator"
	s.kubectl("", "create", "clusterrolebinding", role, "--clusterrole", role, user)
	s.kubectl("", "create", "rolebinding", role, "--role", role+"-leases", "-n", s.leaseNamespace, user)
	s.kubectl("", "create", "role", "sign", "--verb=patch", "--resource=tokens/status", "-n", s.name)
	s.kubectl("", "create", "rolebinding", "sign", "--role=sign", "-n", s.name, user)
	s.startContainer().AwaitLog("may not watch Pods")
	s.await("prod", "a")
}
