package cli

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/test/internal/harness"
)

func numbered(count int) (names []string) {
	for i := range count {
		names = append(names, fmt.Sprint("t", i))
	}
	return names
}

// awaitShares waits until each version's instance has so many partitions, and returns their identities.
func (s *site) awaitShares(want map[string]int) map[string]string {
	s.t.Helper()
	ids := map[string]string{}
	harness.Eventually(s.t, fmt.Sprint("the shares ", want), func() error {
		got := map[string]int{}
		for _, i := range s.status().Environments[0].Instances {
			got[i.Version], ids[i.Version] = i.PartitionCount, i.ID
		}
		return harness.Expect(fmt.Sprint(got) == fmt.Sprint(want), "they are %v", got)
	})
	return ids
}

func TestDrainEmptiesAReplicaAndLeavesItRunning(t *testing.T) {
	s := newSite(t)
	names := numbered(10)
	s.create(names...)
	first := s.start("prod", "--version", "first")
	host, err := os.Hostname()
	harness.Must(t, err)
	s.refuse("drain pod/"+strings.ToUpper(host), "no other instance")
	s.refuse("drain nobody", "no working instance")

	s.start("prod", "--version", "second")
	ids := s.awaitShares(map[string]int{"first": 128, "second": 128})
	s.refuse("drain "+host, ids["first"], ids["second"], "Give its identity")
	expectText(t, s.run("drain "+ids["first"]).Stdout, "drained")
	expectText(t, s.run("status").Stdout, "live,drained 0 0 first", "live 256 10 second")
	s.unsign(names...)
	s.await("prod", names...)
	s.refuse("drain "+ids["second"], "no other instance")

	s.run("drain --undo " + ids["first"])
	s.awaitShares(map[string]int{"first": 128, "second": 128})
	harness.Must(t, first.Died())
}

func TestAStuckReplicaIsNamedAndItsWaitingObjectsMove(t *testing.T) {
	s := newSite(t)
	metrics := harness.FreeAddress(t)
	stuck := s.start("prod", "--version", "stuck", "--metrics-bind-address", metrics)
	// The others must not share the partition of the reconcile that blocks.
	s.create("blocker")
	s.annotate("blocker", blockIn, strconv.Itoa(stuck.Pid()))
	stuck.AwaitLog("blocked for good")
	var names []string
	for _, name := range numbered(20) {
		if s.partition(name) != s.partition("blocker") {
			names = append(names, name)
		}
	}
	began := time.Now()
	s.create(names...)
	s.start("prod", "--version", "peer")

	s.await("prod", names...)
	expectWithin(t, "moving the waiting objects", time.Since(began), time.Minute)
	problems := s.status().Problems
	expectEqual(t, "problems", reasons(problems), "ReconcileHanging blocker, StuckInstance")
	expectText(t, problems[1].Message, `its controller "token"`)
	awaitSeries(t, metrics, "envshard_instance_stuck", "} 1")
	awaitSeries(t, metrics, "envshard_utilization_ratio", "} 1")
}

func TestAKindThatWasDroppedIsNamedAndCanBeReleased(t *testing.T) {
	s := newSite(t)
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: s.name, Name: "left"}}
	cluster.Create(t, secret)
	s.create("a")
	old := s.start("prod", "--secrets")
	harness.Eventually(t, "the finalizer", func() error {
		harness.Must(t, cluster.Client.Get(t.Context(), client.ObjectKeyFromObject(secret), secret))
		return harness.Expect(len(secret.Finalizers) == 1, "it has none")
	})
	s.refuse("release secret/left --yes"+s.named(), "still running")
	old.Terminate()
	s.start("prod")
	harness.Must(t, cluster.Client.Delete(t.Context(), secret))
	cluster.Create(t, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: s.name, Name: "later"}})
	s.await("prod", "a")

	problems := s.status().Problems
	expectEqual(t, "problems", reasons(problems), "AbandonedKind left, StuckDeletion left")
	expectText(t, s.run("explain secret/left").Stdout, "no longer reconciles its kind", "envshard release")
	s.refuse("release token/a --yes"+s.named(), "still running")
	expectText(t, s.run("route secret/later prod"+s.named()).Stderr, "nobody works on secret/later", "no longer reconciles this kind")
	s.paste(problems[0].Fix)
	if err := cluster.Client.Get(t.Context(), client.ObjectKeyFromObject(secret), secret); !apierrors.IsNotFound(err) {
		t.Errorf("the Secret stays, with the finalizers %v: %v", secret.Finalizers, err)
	}
	expectEqual(t, "problems afterwards", reasons(s.status().Problems), "")
}

func (s *site) installGadgets() {
	s.t.Helper()
	harness.Must(s.t, cluster.Apply(s.t.Context(), fmt.Appendf(nil, `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: gadgets.%[1]s.example.com}
spec:
  group: %[1]s.example.com
  scope: Namespaced
  names: {kind: Gadget, plural: gadgets}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
`, s.name)))
}

func TestADroppedKindWhoseCRDHasGoneIsInNobodysWay(t *testing.T) {
	s := newSite(t)
	s.installGadgets()
	s.create("a")
	old := s.start("prod", "--gadgets")
	s.await("prod", "a")
	old.Terminate()
	s.start("prod")
	// Objects may be left under a version that the Leases do not name.
	crd := "crd/gadgets." + s.name + ".example.com"
	s.kubectl("", "patch", crd, "--type=json", "-p", `[{"op":"replace","path":"/spec/versions/0/served","value":false},`+
		`{"op":"add","path":"/spec/versions/-","value":{"name":"v2","served":true,"storage":false,"schema":{"openAPIV3Schema":{"type":"object"}}}}]`)
	harness.Eventually(t, "the new version alone", func() error {
		served := s.kubectl("", "get", "--raw", "/apis")
		return harness.Expect(strings.Contains(served, s.name+".example.com/v2") && !strings.Contains(served, s.name+".example.com/v1"), "it is not")
	})
	s.refuse("pause namespace/"+s.name+" --cache-dir "+t.TempDir(), "cannot list gadgets")
	s.kubectl("", "delete", crd)
	harness.Eventually(t, "the group to go", func() error {
		return harness.Expect(!strings.Contains(s.kubectl("", "get", "--raw", "/apis"), s.name+".example.com"), "it is served")
	})
	for _, line := range []string{"pause namespace/" + s.name, "resume namespace/" + s.name, "route -l initial=a prod"} {
		s.run(line, "--cache-dir", t.TempDir())
	}
}

func TestASecondDefaultEnvironmentGivesWayUntilTheFirstAgrees(t *testing.T) {
	s, prod := newProduction(t, "old")
	staging := s.start("staging", "--default-environment", "staging")
	names := numbered(20)
	s.create(names...)
	for _, name := range names {
		harness.Eventually(t, "a claim", func() error { return harness.Expect(s.holder(name) != "", "%s has none", name) })
	}
	s.expectHolder("prod", names...)
	staging.AwaitLog("give every instance the same --default-environment")
	problems := s.status().Problems
	expectEqual(t, "problems", reasons(problems), "TwoDefaults")
	expectText(t, problems[0].Message, `"staging" was started as the default environment, but "prod" was that first`)

	s.start("prod", "--default-environment", "staging")
	prod.Terminate()
	s.await("staging", append(names, "old")...)
	expectEqual(t, "problems once they agree", reasons(s.status().Problems), "")
}

func (s *site) partition(name string) format.Partition {
	return format.PartitionOf(s.name, name, false)
}
