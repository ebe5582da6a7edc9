package cli

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/sandbox"
	"envshard.dev/envshard/test/internal/harness"
)

type comparison struct {
	Percent         int
	Canary, Default struct{ Objects, FailingObjects, Crashes int }
	Problems        []problem
	RolledBack      string
	Rollout         struct{ State, Reason string }
}

// newCanary returns a site where prod has some Tokens, and the environment "next" none.
func newCanary(t *testing.T, tokens int, flags ...string) (*site, *harness.Process) {
	return newSite(t).withCanary(tokens, flags...)
}

func (s *site) withCanary(tokens int, flags ...string) (*site, *harness.Process) {
	s.createMany("token", tokens)
	s.startWorker("prod")
	next := s.startWorker("next", append(flags, "--build=v2")...)
	s.awaitHeld("prod", tokens)
	return s, next
}

func (s *site) compare() comparison {
	s.t.Helper()
	return decode[comparison](s.t, s.run("canary next -o json").Stdout)
}

// applyCanary does what a person does who has no CLI.
func (s *site) applyCanary(record string) {
	s.t.Helper()
	s.kubectl(fmt.Sprintf(`---
{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: %s.canary.envshard.dev, namespace: %s,
  labels: {envshard.dev/operator: %[1]s}, annotations: {envshard.dev/record: '%[3]s'}}}`, s.name, s.leaseNamespace, record), "apply", "--filename=-")
}

// expectMoves checks that a command has cost one write to a Lease, two to each Token that
// moved, and no other but the leader's for the rollout. It returns the time from the first of those to the last.
func (s *site) expectMoves(since time.Time, moved int) time.Duration {
	s.t.Helper()
	byCLI := s.byCLI("")
	byCLI.Since = since
	cluster.ExpectWrites(s.t, byCLI, 1)
	writes := cluster.ExpectWrites(s.t, sandbox.Filter{User: s.name + "-operator", Since: since, Where: func(r sandbox.Request) bool {
		return r.Resource != "events" && (r.Resource != "leases" || strings.Count(r.Name, ".") < 2) // Instances renew.
	}}, 2*moved)
	if moved == 0 {
		return 0
	}
	return writes[len(writes)-1].Completed.Sub(writes[0].Completed)
}

func TestACanaryTakesItsShareOfManyObjects(t *testing.T) {
	alone(t, func(t *testing.T) {
		count := scale(100, 2000)
		// The share is a hash of the namespace's name. One random name in 300 would miss 8 to 12%.
		namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "canary"}}
		if !*fullSize {
			namespace.Name, namespace.GenerateName = "", "canary-"
		}
		cluster.Create(t, namespace)
		s, first := siteIn(t, namespace.Name).withCanary(count)
		second := s.startWorker("next", "--build=v2")
		harness.Eventually(t, "the replicas to share", func() error {
			instances := s.status().Environments[0].Instances
			return harness.Expect(instances[0].PartitionCount == 128 && instances[1].PartitionCount == 128, "they are %+v", instances)
		})

		since := time.Now()
		output := s.run("canary Next --percent 10%").Stdout
		tenth := s.heldBy("next")
		expectEqual(t, "the result", output, fmt.Sprintf("next is at 10%%, with %d of %d objects\n", len(tenth), count))
		s.expectMoves(since, len(tenth))
		var shares [2]int
		harness.Eventually(t, "the canary to reconcile its share", func() error {
			shares = [2]int{strings.Count(first.Logs(), "reconciling token-"), strings.Count(second.Logs(), "reconciling token-")}
			return harness.Expect(shares[0]+shares[1] >= len(tenth), "its replicas have reconciled %v", shares)
		})
		t.Logf("at 10%% it has %d of %d, and its replicas have reconciled %v", len(tenth), count, shares)
		// The share of a hundred can be far off.
		if *fullSize && (len(tenth) < count*8/100 || len(tenth) > count*12/100 || min(shares[0], shares[1]) < len(tenth)/3) {
			t.Error("want 8 to 12%, and a third of that or more in each replica")
		}

		since = time.Now()
		s.run("canary next --percent 30")
		third := s.heldBy("next")
		s.expectMoves(since, len(third)-len(tenth))
		if len(third) <= len(tenth) || slices.ContainsFunc(tenth, func(name string) bool { return !slices.Contains(third, name) }) {
			t.Fatalf("it had %q, and at 30%% has %q", tenth, third)
		}
		expectText(t, s.run("canary next").Stdout, "ENVIRONMENT next (canary) prod (default) Version v2 v1 Instances 2 1 Crashes 0 0",
			fmt.Sprintf("Objects %d %d Failing objects 0 0", len(third), count-len(third)))
		expectText(t, s.run("status").Stdout, "next (canary, 30%)", "No problems.")
		expectText(t, s.run("explain token/"+third[0]).Stdout, "Route: next, the canary", "next works on it")

		since = time.Now()
		s.run("canary next --abort")
		took := time.Since(since)
		expectEqual(t, "Tokens back with prod", len(s.heldBy("prod")), count)
		writing := s.expectMoves(since, len(third))
		expectWithin(t, fmt.Sprintf("an abort with %d writes in %s", 2*len(third), writing), took, 2*time.Second+writing)
	})
}

func TestKillingACanaryReturnsItsObjects(t *testing.T) {
	s, next := newCanary(t, 10)
	s.create("pinned")
	s.annotate("pinned", s.key("environment"), "prod")
	s.applyCanary(`{"format": 1, "environment": "next", "percent": 100}`)
	s.awaitHeld("next", 10)
	s.awaitHeld("prod", 1)
	s.refuse("canary other --abort", `the canary of `+s.name+` is "next", at 100%`)
	s.refuse("canary next --abort", "100% of all objects, and an abort takes them all back")
	s.refuse("canary next --percent 50", "100% of all objects. Give the same -n and -l")

	killed := time.Now()
	next.Kill()
	s.awaitHeld("prod", 11)
	claims := cluster.ExpectWrites(t, sandbox.Filter{User: s.name + "-operator", Resource: "tokens", Since: killed}, 10)
	expectWithin(t, "the last claim after the kill", claims[9].Completed.Sub(killed), leaseDuration+time.Second/2)
	harness.Eventually(t, "a Lease to tell of the crash", func() error {
		c := s.compare()
		return harness.Expect(c.Canary.Crashes == 1 && c.Percent == 0 && strings.Contains(c.RolledBack, "crashed"), "got %+v", c)
	})
	s.refuse("canary next --percent 50", `"next" has no working instance`)

	s.applyCanary(`{"format": 1, "environment": "next", "percent": 500}`)
	expectText(t, s.run("status").Stdout, "UnreadableLease", "500 is not from 0 to 100")
	s.run("canary next --abort")
	// How many of the takeover's reconciles are still recent depends on the moment.
	rate := regexp.MustCompile(`("reconcilesPerSecond": )[\d.]+`)
	since := regexp.MustCompile(`("since": )".*"`)
	s.expectShape("canary", since.ReplaceAllString(rate.ReplaceAllString(s.run("canary next -o json").Stdout, "${1}0"), `${1}"TIME"`))
}

func TestACanaryIsRefused(t *testing.T) {
	s, _ := newCanary(t, 1)
	for line, want := range map[string]string{
		"":                              "name the canary's environment",
		"prod --percent 10":             `"prod" is the default environment`,
		"nxet --percent 10":             `Did you mean "next"?`,
		"nxet --abort":                  `Did you mean "next"?`,
		"next 10":                       "goes after --percent",
		"next --percent 101":            "not a whole number from 0 to 100",
		"next --percent 0.5":            "not a whole number from 0 to 100",
		"next --percent 1,2":            "use --steps",
		"next --steps 10,5":             "higher than the one before",
		"next --steps 0,5":              "begin above 0",
		"next --percent 10 --abort":     "only one of",
		"next --interval 1m":            "goes with --steps",
		"next --abort --interval 1m":    "goes with --steps",
		"next --dry-run":                "go with --percent, --steps or --abort",
		"next --wait=false":             "go with --percent, --steps or --abort",
		"next --abort --dry-run --wait": "leave out --wait",
		"next --percent 10 -l a=(b":     "--selector:",
		"next --percent 10 -l " + s.key("holder") + "=prod": "changes when an object moves",
		"next --percent 10 -n nowhere":                      `there is no namespace "nowhere"`,
		"--abort":                                           "no canary has a percentage",
		"--percent 10":                                      "name the canary's environment",
	} {
		s.refuse("canary "+line, want)
	}
	s.forgeInstance(forged{environment: "prod", id: "old", role: format.Leaving, version: "v0.1.0", host: "prod-0"})
	for _, line := range []string{"--percent 10", "--steps 10,100"} {
		s.refuse("canary next "+line, "too old to have a canary", `old of "prod" (version "v0.1.0" on "prod-0")`)
	}
	s.startWorker("other", "--canary-steps=10")
	expectText(t, s.run("status").Stdout, `"other" has --canary-steps and gets no object, because "prod" runs a release of envshard that is too old`)
	s.expectNoWrite()
}
