package report

import (
	"fmt"
	"slices"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/terminal"
	"envshard.dev/envshard/internal/protocol/format"
)

// A Pause is one of those that hold for an object.
type Pause struct {
	Of PauseScope `json:"of"`
	format.Pause
}

// A PauseScope says what was paused.
type PauseScope string

// The values of PauseScope.
const (
	OfObject    PauseScope = "object"
	OfNamespace PauseScope = "namespace"
	OfOperator  PauseScope = "operator"
)

// Describe words what was paused, unless that is the object itself, and by whom, when and why.
func (p Pause) Describe() string {
	switch p.Of {
	case OfNamespace:
		return "the namespace " + terminal.Shorten(p.Namespace, 64) + ", " + DescribePause(p.Pause)
	case OfOperator:
		return "the whole operator, " + DescribePause(p.Pause)
	default:
		return DescribePause(p.Pause)
	}
}

// WidePauses returns the pauses of namespaces and of the whole operator that hold now.
func (j Judge) WidePauses() (pauses []Pause) {
	for _, p := range j.Pauses.At(j.ServerTime) {
		if p.Namespace == "" {
			pauses = append(pauses, Pause{OfOperator, p})
		} else {
			pauses = append(pauses, Pause{OfNamespace, p})
		}
	}
	return pauses
}

// PausesOf returns the pauses that hold for an object in an environment, with its own first.
func (j Judge) PausesOf(object cluster.Object, environment string) (pauses []Pause) {
	if first, paused := j.Operator.Keys.PauseOf(&object.ObjectMeta, environment); paused {
		// The first holds until its owner has taken it off, even if it has run out.
		pauses = []Pause{{OfObject, first}}
		for _, p := range format.ParsePauses(object.Annotations[j.Operator.Keys.Pause()])[1:].At(j.ServerTime) {
			if p.Quarantine.Environment == "" || p.Quarantine.Environment == environment {
				pauses = append(pauses, Pause{OfObject, p})
			}
		}
	}
	return append(pauses, j.widePausesOf(object.Namespace)...)
}

func (j Judge) widePausesOf(namespace string) []Pause {
	return slices.DeleteFunc(j.WidePauses(), func(p Pause) bool { return !p.Covers(namespace) })
}

func (e *Explanation) setPauses(pauses []Pause) {
	if e.Pauses = pauses; len(pauses) > 0 {
		e.Pause = &pauses[0].Pause
	}
}

// resumeCommand returns the command that ends the first of an object's pauses, whoever pastes it.
func (j Judge) resumeCommand(object cluster.Object, e Explanation) string {
	p := e.Pauses[0]
	var force []string
	if cluster.Personal(p.Pause) {
		force = []string{"--force"}
	}
	switch p.Of {
	case OfOperator:
		words := slices.Concat(j.Invocation.Program, []string{"resume", "--all", "-A"}, force, []string{"--operator", j.Operator.Name}, j.Invocation.Flags)
		if j.Operator.Trust(object) == nil {
			words = append(words, "--lease-namespace", j.Operator.LeaseNamespace)
		}
		return terminal.ShellLine(words...)
	case OfNamespace:
		object = cluster.Object{Kind: cluster.NamespaceKind()}
		object.Name = p.Namespace
	}
	return j.Invocation.envshard(j.Operator, object, "resume", force...)
}

// pauseProblems says where a pause in the operator's Lease does not hold, although it was asked for.
func (j Judge) pauseProblems() (problems []Problem) {
	if j.UnreadablePauses != nil {
		return []Problem{{Reason: UnreadableLease, Message: fmt.Sprintf("No namespace is paused, and neither is the operator: %v.", j.UnreadablePauses)}}
	}
	for environment, i := range j.Instances() {
		if len(j.WidePauses()) > 0 && atWork(j.Snapshot, environment, i) && !i.CanPauseAll {
			problems = append(problems, Problem{Reason: PauseIgnored, Message: fmt.Sprintf(
				"Instance %s of %q goes on reconciling: its release of envshard is too old to pause a namespace or an operator.", i.ID, environment)})
		}
	}
	return problems
}
