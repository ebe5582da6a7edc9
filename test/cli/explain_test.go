package cli

import (
	"testing"

	"envshard.dev/envshard/internal/protocol/decision"
)

func TestExplainSaysWhoWorksOnAnObject(t *testing.T) {
	s, _ := newProduction(t, "ci")
	token, e := s.get("ci"), s.explain("ci")
	want := s.run("explain token/ci").Stdout
	expectText(t, want, "Route: prod, the default", "Claim: "+token.Annotations[s.key("claim")],
		"Partition: "+token.Labels[s.key("partition")], "Instance: "+e.Owner.Instance+" (live)",
		"Finalizers: "+s.key("finalizer"), "prod works on it.")

	for _, spelling := range []string{"tokens ci", "Token/ci", "tokens.v1alpha1.courier.envshard.dev/ci"} {
		expectEqual(t, spelling, s.run("explain "+spelling).Stdout, want)
	}
	// The other tests' operators reconcile Tokens too, and the claim tells which it is.
	expectEqual(t, "with no --operator", succeed(t, s.bare("explain token/ci -n "+s.name)).Stdout, want)
	s.expectNoWrite()
}

func TestExplainNamesAMisspeltEnvironment(t *testing.T) {
	s, _ := newProduction(t, "ci")
	s.start("staging")
	s.annotate("ci", s.key("environment"), "stagign")
	s.await("", "ci")

	e := s.explain("ci")
	expectEqual(t, "problems", reasons(e.Problems), string(decision.UnknownEnvironment)+" ci")
	expectText(t, s.run("explain token/ci").Stdout, `"stagign", from the object's annotation`,
		"Nobody works on it.", "These exist: prod, staging", e.Problems[0].Fix)
	s.paste(e.Problems[0].Fix)
	s.await("staging", "ci")
}

func TestExplainReadsRoutesAsPeopleTypeThem(t *testing.T) {
	s, _ := newProduction(t, "ci")
	s.annotate("ci", s.key("environment"), " Laptop , PROD\r\n")
	e := s.explain("ci")
	expectEqual(t, "the environment", e.Route.Environment, "prod")
	expectEqual(t, "problems", reasons(e.Problems), "")

	s.annotate("ci", s.key("environment"), "laptop;prod")
	e = s.explain("ci")
	expectEqual(t, "problems", reasons(e.Problems), "UnreadableRoute ci")
	expectText(t, e.Problems[0].Message, "Separate environments with commas")
	s.paste(e.Problems[0].Fix)
	s.expectAnnotation("ci", "environment", "prod")
}
