package report

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"envshard.dev/envshard/cmd/envshard/internal/terminal"
	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/format"
)

// This file has the wording that the commands and the page share.

// A Fact is one line of an explanation. Its value is empty if there is none.
type Fact struct{ Name, Value string }

// Facts says where the object is, and why.
func (e Explanation) Facts() []Fact {
	route := fmt.Sprintf("%q, from the %s's annotation", terminal.Shorten(e.Route.Value, 80), e.Route.Source)
	loan := terminal.Shorten(e.Loan, 130)
	switch e.Route.Source {
	case "":
		route = ""
	case decision.FromDefault:
		route = e.Route.Value + ", the default"
	case decision.FromCanary:
		route = e.Route.Value + ", the canary, whose percentage includes it"
	case decision.FromLoan:
		route = e.Route.Environment + ", from a loan"
	}
	facts := []Fact{{"Object", e.Object.String()}}
	for _, child := range e.Children {
		facts = append(facts, Fact{"Owns", child.String()})
	}
	if e.Root != nil {
		facts = append(facts, Fact{"Follows", e.Root.String()})
	}
	facts = append(facts,
		Fact{"Operator", e.Operator + ", with its Leases in " + e.LeaseNamespace},
		Fact{"Route", route}, Fact{"Environment", e.Route.Environment})
	if loan != "" && e.Route.Source != decision.FromLoan {
		loan += " (void)"
	}
	if loan != "" {
		facts = append(facts, Fact{"Loan", loan})
	}
	var instance string
	if o := e.Owner; o != nil {
		instance = fmt.Sprintf("%s (%s) on %s, version %s", o.Instance, o.State, terminal.Shorten(o.Host, 64), terminal.Shorten(o.Version, 64))
	}
	if !e.unplaced() {
		facts = append(facts, Fact{"Claim", terminal.Shorten(e.Claim, 130)}, Fact{"Partition", fmt.Sprint(e.Partition)}, Fact{"Instance", instance})
	}
	facts = append(facts, Fact{"Finalizers", strings.Join(e.Finalizers, ", ")})
	if e.TerminatingSince != nil {
		facts = append(facts, Fact{"Terminating", "since " + e.TerminatingSince.Format(time.RFC3339)})
	}
	for _, p := range e.Pauses {
		facts = append(facts, Fact{"Paused", p.Describe()})
	}
	if facts = append(facts, Fact{"Health", string(e.Health)}); e.Trouble != nil {
		facts = append(facts, e.Trouble.facts(e.at, e.Pause != nil)...)
	}
	return facts
}

// Summary says in one sentence how the object is doing, and whether that is good.
func (e Explanation) Summary() (terminal.Style, string) {
	switch {
	case e.unplaced():
		return terminal.Notice, "Who works on it is not known: " + e.Doubt + "."
	case e.withoutEnvshard():
		return terminal.Notice, "It is left to a process without envshard."
	case e.Owner == nil:
		return terminal.Bad, "Nobody works on it."
	case e.Pause != nil:
		return terminal.Notice, e.Owner.Environment + " has it, and does not reconcile it while it is paused."
	case e.Verdict.Action == decision.Repair:
		return terminal.Notice, fmt.Sprintf("%s has it, and must first repair it: %s.", e.Owner.Environment, e.Verdict.Reason)
	case e.Health.Unwell():
		return terminal.Bad, e.Owner.Environment + " has it, but " + map[Health]string{
			Failing: "its reconciles keep failing.", Failed: "its reconcile has failed for good.", Hanging: "its reconcile does not return.", Stuck: "its deletion does not finish.",
		}[e.Health]
	case e.Doubt != "":
		return terminal.Notice, fmt.Sprintf("%s has it, but %s.", e.Owner.Environment, e.Doubt)
	default:
		return terminal.Good, e.Owner.Environment + " works on it."
	}
}

// DescribePause words who paused an object, when and why.
func DescribePause(p format.Pause) string {
	text := "by " + cmp.Or(terminal.Shorten(p.By, 130), "an annotation that does not say whom")
	if !p.Since.IsZero() {
		text += " at " + p.Since.UTC().Format(time.RFC3339)
	}
	if !p.Until.IsZero() {
		text += ", until " + p.Until.UTC().Format(time.RFC3339)
	}
	if p.Reason != "" {
		text += ": " + terminal.Shorten(p.Reason, 500)
	}
	return text
}

// Runs words where the controller does its work.
func (c Controller) Runs() string {
	return cmp.Or(map[format.Placement]string{
		format.ByClaim:     "sharded",
		format.ByRoot:      "sharded, follows " + c.Follows,
		format.ByPartition: "sharded, unclaimed",
		format.OnLeader:    "on the leader alone",
		format.Everywhere:  "in every instance",
	}[c.Placement], terminal.Shorten(string(c.Placement), 40))
}

// LastTrigger words why the object was last reconciled.
func (o ObjectLoad) LastTrigger() string {
	t := o.Trigger
	text := cmp.Or(t.Reason, "-")
	if t.Namespace == o.Object.Namespace {
		t.Namespace = ""
	}
	if t.Name != "" {
		text += ": " + Reference{Kind: t.Kind, Namespace: t.Namespace, Name: t.Name}.String()
	}
	if text = terminal.Shorten(text, 130); t.Inferred {
		text += " (inferred)"
	}
	return text
}
