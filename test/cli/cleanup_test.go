package cli

import (
	"testing"

	"envshard.dev/envshard/test/internal/harness"
)

func TestExplainSaysWhyADeletionIsStuck(t *testing.T) {
	s, _ := newProduction(t, "ci")
	s.annotate("ci", failCleanup, "yes")
	s.delete("ci")
	harness.Eventually(t, "the failure is reported", func() error {
		got := reasons(s.explain("ci").Problems)
		return harness.Expect(got == "CleanupFailing ci", "the problems are %q", got)
	})
	expectText(t, s.run("explain token/ci").Stdout, "CleanupFailing:", "it has the annotation "+failCleanup)
}
