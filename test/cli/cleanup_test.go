package cli

import (
	"strings"
	"testing"

	"envshard.dev/envshard/test/internal/harness"
)

func TestExplainSaysWhyADeletionIsStuck(t *testing.T) {
	s, _ := newProduction(t, "ci")
	s.annotate("ci", failCleanup, "yes")
	s.delete("ci")
	harness.Eventually(t, "the failure is reported", func() error {
		got := s.explain("ci").Problems
		return harness.Expect(reasons(got) == "CleanupFailing ci" && strings.Contains(got[0].Message, failCleanup), "the problems are %+v", got)
	})
	expectText(t, s.run("explain token/ci").Stdout, "CleanupFailing:", "Error: it has the annotation "+failCleanup)
}
