package cli

import (
	"context"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"envshard.dev/envshard/test/internal/browser"
	"envshard.dev/envshard/test/internal/harness"
)

// leadWithoutEnvshard returns once client-go's leader election leads. It fails the test if that loses its Lease before stop.
func (s *site) leadWithoutEnvshard() (stop func()) {
	s.t.Helper()
	ctx, cancel := context.WithCancel(s.t.Context())
	leads, ended := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(ended)
		leaderelection.RunOrDie(ctx, leaderelection.LeaderElectionConfig{
			Lock: &resourcelock.LeaseLock{
				LeaseMeta: metav1.ObjectMeta{Namespace: s.leaseNamespace, Name: "old-lock"},
				Client:    kubernetes.NewForConfigOrDie(cluster.Config()).CoordinationV1(), LockConfig: resourcelock.ResourceLockConfig{Identity: "old-pod"},
			},
			LeaseDuration: time.Minute, RenewDeadline: 40 * time.Second, RetryPeriod: 500 * time.Millisecond, ReleaseOnCancel: true,
			Callbacks: leaderelection.LeaderCallbacks{OnStartedLeading: func(context.Context) { close(leads) }, OnStoppedLeading: func() {}},
		})
		if ctx.Err() == nil {
			s.t.Error("the old leader lost its Lease")
		}
	}()
	select {
	case <-leads:
	case <-time.After(harness.Patience):
		s.t.Fatal("the old version does not lead")
	}
	stop = func() { cancel(); <-ended }
	s.t.Cleanup(stop)
	return stop
}

func TestStatusSaysThatAProcessWithoutEnvshardLeads(t *testing.T) {
	s := newSite(t)
	s.createAiling("ci", "")
	stop := s.leadWithoutEnvshard()
	prod := s.spawnPatient("--leader-election-id", "old-lock", "--drain-timeout", "1s")
	said := "A process without envshard leads " + s.name + `: "old-pod" holds the Lease ` + s.leaseNamespace + "/old-lock"
	harness.Eventually(t, "status to name the old leader", func() error {
		result := harness.Run(t, s.command("status"))
		return harness.Expect(strings.Contains(result.Stdout+result.Stderr, said), "it gives %+v", result)
	})
	page, address := browser.Serve(t, s.command("ui"))
	awaitDocument(t, address, "A process without envshard leads")
	page.Terminate()

	stop()
	s.awaitHeld("prod", 1)
	s.awaitProblems("")

	prod.Terminate()
	s.leadWithoutEnvshard()
	expectEqual(t, "problems after going back", reasons(s.status().Problems), "LeaderWithoutEnvshard")
	explained := s.run("explain token/ci").Stdout
	if expectText(t, explained, said, "It is left to a process without envshard."); strings.Contains(explained, "Start ") {
		t.Errorf("it says to start an instance:\n%s", explained)
	}
}
