package cli

import (
	"fmt"
	"os"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/test/internal/harness"
)

func TestStatusShowsWhoOwnsWhat(t *testing.T) {
	s, _ := newProduction(t, "a", "b", "c", "d", "e")
	s.start("prod")
	s.start("staging")
	s.annotate("e", s.key("environment"), "staging")
	s.await("staging", "e")

	var got operatorStatus
	harness.Eventually(t, "prod to be balanced", func() error {
		got = s.status()
		if slices.ContainsFunc(got.Environments[0].Instances, func(i instance) bool { return i.PartitionCount != 128 }) {
			return fmt.Errorf("got %+v", got)
		}
		return nil
	})
	prod, staging := got.Environments[0], got.Environments[1]
	expectEqual(t, "objects: all, ownerless, prod's, its instances', staging's",
		[5]int{got.Objects, got.Ownerless, prod.Objects, prod.Instances[0].Objects + prod.Instances[1].Objects, staging.Objects}, [5]int{5, 0, 4, 4, 1})
	host, _ := os.Hostname()
	expectEqual(t, "staging's instance", staging.Instances[0], instance{staging.Leader, "working", "live", "v1.2.3", host, 256, 1})

	expectText(t, s.run("status -o wide").Stdout,
		"5 objects", "tokens.courier.envshard.dev", "prod (default) running "+prod.Leader+" 4 0",
		"staging "+staging.Leader+" working live 256 1 v1.2.3 "+host+" 0-255", "No problems.")
	s.expectNoWrite()
}

func TestStatusListsProblems(t *testing.T) {
	s, _ := newProduction(t, "fine", "lost", "stuck", "fought")
	s.annotate("lost", s.key("environment"), "prdo")
	s.annotate("stuck", s.key("environment"), "gone")
	s.await("", "lost", "stuck")
	s.delete("stuck")
	s.forgeInstance(forged{environment: "laptop", id: "one", role: format.Keeping, host: "desk"})
	s.forgeInstance(forged{environment: "laptop", id: "two", role: format.Keeping, host: "sofa"})
	// Production is meant to have many hosts.
	s.forgeInstance(forged{environment: "prod", id: "far", role: format.Joining, host: "elsewhere"})

	var rival sync.WaitGroup
	peace := make(chan struct{})
	makePeace := sync.OnceFunc(func() { close(peace); rival.Wait() })
	defer makePeace()
	rival.Go(func() {
		for ticker := time.Tick(200 * time.Millisecond); ; {
			select {
			case <-peace:
				return
			case <-ticker:
			}
			if err := cluster.Client.Status().Patch(t.Context(), s.token("fought"), signature("rival"), client.FieldOwner("rival")); err != nil {
				t.Error(err)
			}
		}
	})
	awaitProblems := func(want string) {
		t.Helper()
		harness.Eventually(t, want, func() error {
			if got := reasons(s.status().Problems); got != want {
				return fmt.Errorf("got %s", got)
			}
			return nil
		})
	}
	const lasting = "SharedEnvironment, StuckDeletion stuck, UnknownEnvironment lost, UnknownEnvironment stuck"
	awaitProblems(lasting + ", WriteWar fought")
	expectText(t, s.run("status").Stdout, "2 without an owner", "desk, sofa", `"rival"`, `falls to "prod" after a grace period of 5m`,
		"kubectl annotate token.courier.envshard.dev/lost --overwrite")
	makePeace()

	if *fullSize {
		// A war ends after half a minute.
		s.annotate("fine", failCleanup, "true")
		s.delete("fine")
		awaitProblems("CleanupFailing fine, " + lasting)
	}
}

func TestStatusWatchShowsChanges(t *testing.T) {
	s, prod := newProduction(t, "a")
	watch := harness.Spawn(t, "status", s.command("status --watch"))
	watch.AwaitLog("1 object, 0 without an owner")
	s.create("b")
	watch.AwaitLog("2 objects, 0 without an owner")
	prod.Kill()
	watch.AwaitLog("2 objects, 2 without an owner")
	watch.Send(syscall.SIGINT)
	expectEqual(t, "the exit code", watch.ExitCode(), 0)
	expectText(t, watch.Logs(), "working dead", "AbsentEnvironment")
}

func TestLivenessGoesByRenewalsAndNotByTimestamps(t *testing.T) {
	s := newSite(t)
	s.forgeEnvironment(s.leaseNamespace, "prod", format.DefaultKeys(s.name))
	s.forgeInstance(forged{environment: "prod", id: "ahead", role: format.Working, clockOffset: 5 * time.Minute, silent: true})
	s.forgeInstance(forged{environment: "prod", id: "behind", role: format.Working, clockOffset: -5 * time.Minute})
	states := func(result harness.Result) [2]string {
		instances := decode[status](t, result.Stdout).Operators[0].Environments[0].Instances
		return [2]string{instances[0].State, instances[1].State}
	}

	result := s.run("status -o json")
	expectEqual(t, "the silent one and the renewing one", states(result), [2]string{"dead", "live"})
	expectText(t, result.Stderr, "to renew or run out")
	expectEqual(t, "the silent one, with no wait", states(s.run("status -o json --timeout 0"))[0], "unconfirmed")
}

func TestStatusWatchCountsAKindThatAnUpgradeAdds(t *testing.T) {
	s, old := newProduction(t, "a")
	cluster.Create(t, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: s.name, Name: "new"}})
	watch := harness.Spawn(t, "status", s.command("status --watch"))
	watch.AwaitLog("1 object, 0 without an owner")
	s.start("prod", "--secrets")
	old.Terminate()
	watch.AwaitLog("2 objects, 0 without an owner")
	watch.Send(syscall.SIGINT)
	expectEqual(t, "the exit code", watch.ExitCode(), 0)
}
