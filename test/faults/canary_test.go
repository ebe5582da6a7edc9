package faults

import (
	"slices"
	"strings"
	"testing"
	"time"

	"envshard.dev/envshard/lease"
	"envshard.dev/envshard/sharding"
	"envshard.dev/envshard/test/internal/harness"
	"envshard.dev/envshard/test/internal/subject"
)

func TestACanaryBesideEveryReleaseThatKnowsNoneGetsNothing(t *testing.T) {
	if !*upgrade {
		t.Skip(`it builds the first release: run "make test-upgrade"`)
	}
	released := buildRelease(t, releases[0])
	for _, old := range []string{"prod", "next"} {
		t.Run(old, func(t *testing.T) {
			f := quick(t, defaultLease)
			defer f.judge()
			current := f.program
			for _, environment := range []string{"prod", "next"} {
				if f.program = current; environment == old {
					f.program = released
				}
				f.join(environment)
			}
			f.populate("")
			f.settle()

			result := harness.Run(t, f.cluster.Command(t, f.cluster.Config(), f.cluster.Build(t, harness.Envshard),
				"canary", "next", "--percent=50", "--lease-namespace", f.namespace, "--request-timeout=1m"))
			if result.Code != 1 || !strings.Contains(result.Stderr, "too old to have a canary") || !strings.Contains(result.Stderr, `of "`+old+`"`) {
				t.Fatalf("the command gave %+v", result)
			}

			// Nothing stops kubectl from writing the Lease.
			since := time.Now()
			request, err := sharding.NewRoster(subject.Operator, f.namespace, f.lease).SetCanary(sharding.Canary{Environment: "next", Percent: 100})
			harness.Must(t, err)
			leases, err := lease.NewClient(f.cluster.Config(), f.namespace, subject.Operator, time.Minute)
			harness.Must(t, err)
			defer leases.Close()
			harness.Must(t, leases.Write(t.Context(), request))
			f.populate("")
			f.settle()
			for _, write := range f.libraryWrites(since) {
				if slices.ContainsFunc(f.running("next"), func(r *replica) bool { return r.name == write.UserAgent }) {
					t.Errorf("the canary wrote %s: %s", write.Name, write.Body)
				}
			}
			if logs := f.running(old)[0].Logs(); strings.Contains(logs, request.Name) || strings.Contains(logs, "cannot be read") {
				t.Errorf("the release has noticed the Lease:\n%s", logs)
			}
		})
	}
}
