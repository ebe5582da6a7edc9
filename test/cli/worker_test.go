package cli

import (
	"fmt"
	"testing"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/internal/courier/api/v1alpha1"
	"envshard.dev/envshard/test/internal/harness"
)

// alone keeps the other tests out of the way of a full-size one, which loads the machine or is timed.
func alone(t *testing.T, test func(*testing.T)) {
	if *fullSize {
		t.Run("alone", test)
	} else {
		test(t)
	}
}

const worker = "envshard.dev/envshard/test/cli/worker"

// startWorker starts the operator in ./worker.
func (s *site) startWorker(environment string, flags ...string) *harness.Process {
	s.t.Helper()
	return s.startProgram(cluster.Build(s.t, worker), environment, flags...)
}

func (s *site) startProgram(program, environment string, flags ...string) *harness.Process {
	s.t.Helper()
	flags = append(flags, "--name", s.name, "--environment", environment, "--lease-namespace", s.leaseNamespace)
	process := harness.Spawn(s.t, environment, cluster.Command(s.t, s.account, program, flags...))
	process.AwaitLog("Partitions assigned")
	return process
}

func (s *site) createMany(prefix string, count int) {
	s.t.Helper()
	var creating errgroup.Group
	creating.SetLimit(4)
	for i := range count {
		creating.Go(func() error { return cluster.Client.Create(s.t.Context(), s.token(fmt.Sprint(prefix, "-", i))) })
	}
	harness.Must(s.t, creating.Wait())
}

// heldBy returns the names of the Tokens that an environment has claimed, in order.
func (s *site) heldBy(environment string) (names []string) {
	s.t.Helper()
	list := &metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: v1alpha1.GroupVersion.String(), Kind: "TokenList"}}
	harness.Must(s.t, cluster.Client.List(s.t.Context(), list, client.InNamespace(s.name), client.MatchingLabels{s.key("holder"): environment}))
	for _, token := range list.Items {
		names = append(names, token.Name)
	}
	return names
}

func (s *site) awaitHeld(environment string, count int) {
	s.t.Helper()
	harness.Eventually(s.t, fmt.Sprintf("%s to have %d Tokens", environment, count), func() error {
		held := len(s.heldBy(environment))
		return harness.Expect(held == count, "it has %d", held)
	})
}
