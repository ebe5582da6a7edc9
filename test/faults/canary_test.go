package faults

import (
	"strings"
	"testing"

	"envshard.dev/envshard/test/internal/harness"
)

func TestACanaryIsRefusedBesideEveryReleaseThatKnowsNoPlan(t *testing.T) {
	if !*upgrade {
		t.Skip(`it builds the last release: run "make test-upgrade"`)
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
		})
	}
}
