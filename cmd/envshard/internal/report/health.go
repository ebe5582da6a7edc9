package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/terminal"
	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/roster"
	"envshard.dev/envshard/internal/unwell"
)

// Health is the word for how an object's reconciles go.
type Health string

// The values of Health.
const (
	Healthy Health = "Healthy"
	// Failing keeps getting an error, and Failed got one that is not retried.
	Failing Health = "Failing"
	Failed  Health = "Failed"
	Hanging Health = "Hanging"
	// Stuck is a deletion that does not finish.
	Stuck Health = "Stuck"
	// Unknown is for an object that nobody reconciles, or whose owner has not said.
	Unknown Health = "Unknown"
)

// Unwell reports whether something is known to be wrong.
func (h Health) Unwell() bool { return h != Healthy && h != Unknown }

// Trouble is what an instance says of an object whose reconciles fail or hang.
type Trouble struct {
	Reason      unwell.Reason `json:"reason"`
	Environment string        `json:"environment"`
	Instance    string        `json:"instance"`
	Controller  string        `json:"controller"`
	// Since and NextTry are on the instance's clock. NextTry is zero if none is planned or known.
	Since    time.Time `json:"since"`
	NextTry  time.Time `json:"nextTry,omitzero"`
	Failures int       `json:"failures,omitempty"`
	// Error is empty for a hang, and until the object's Event has been written and read.
	Error string `json:"error,omitempty"`
	// Moved says that this is the word of the last owner, and the next has yet to report.
	Moved bool `json:"moved,omitempty"`
	// Lasted is the time from Since to the instance's latest report.
	Lasted time.Duration `json:"-"`
}

// troubleOf returns what the instances say of an object, or nil. An instance that has the
// object is believed before one that had it. unsure says that it may be among those that
// an instance has no room to name, and whose Events it has yet to write.
func (j Judge) troubleOf(key unwell.Key, owner *Owner) (trouble *Trouble, unsure bool) {
	notice, noticed := j.Notices[key]
	for environment, i := range j.Instances() {
		if !i.Unwell.Names() {
			continue
		}
		owns := owner != nil && owner.Instance == i.ID
		var o unwell.Object
		switch at := slices.IndexFunc(i.Unwell.Worst, func(o unwell.Object) bool { return o.Key() == key }); {
		case at >= 0:
			o = i.Unwell.Worst[at]
		case !i.Unwell.Others.MayHave(key):
			continue
		case noticed && notice.Instance == i.ID && notice.Reason != unwell.Recovered:
			// The Event is not written at every try, so what it says of those is soon out of date.
			if o = notice.Object; o.NextTry.Before(i.Unwell.At) {
				o.NextTry = time.Time{}
			}
			o.Failures = 0
		default:
			unsure = unsure || owns
			continue
		}
		moved := o.Moved || !atWork(j.Snapshot, environment, i) || (owner != nil && !owns)
		healedSince := notice.Reason == unwell.Recovered && notice.Instance != i.ID && notice.Since.After(o.Since)
		if o.Reason.Rank() < 0 || (moved && (trouble != nil || healedSince)) {
			continue
		}
		trouble = &Trouble{
			Reason: o.Reason, Environment: environment, Instance: i.ID, Controller: o.Controller,
			Since: o.Since, NextTry: o.NextTry, Failures: o.Failures, Moved: moved, Lasted: i.Unwell.At.Sub(o.Since),
		}
		if noticed && o.Reason != unwell.Hanging && (moved || notice.Reason != unwell.Recovered) {
			trouble.Error = notice.Error
		}
		if moved {
			trouble.NextTry = time.Time{}
		}
	}
	return trouble, unsure
}

// WithHealth adds an object's own health to an explanation of where it is.
func (j Judge) WithHealth(e Explanation, object cluster.Object) Explanation {
	trouble, unsure := j.troubleOf(unwell.KeyOf(object.Namespace, object.UID), e.Owner)
	if e.Owner == nil && !e.Moving() && !e.unplaced() {
		trouble = nil // That nobody works on it is the problem now.
	}
	self := ReferenceTo(object)
	e.at = j.ServerTime
	ofSelf := func(p Problem) bool { return p.Reason == StuckDeletion && p.Object != nil && *p.Object == self }
	if e.Trouble, e.Health = trouble, Healthy; trouble != nil {
		if trouble.Reason == unwell.CleanupFailing && e.Pause == nil {
			e.Problems = slices.DeleteFunc(e.Problems, ofSelf) // The trouble says the same, and why.
		}
		e.Health = trouble.health()
		e.Problems = append(e.Problems, Problem{Reason: string(trouble.Reason), Object: &self, Message: trouble.describe(e.Pause != nil)})
		return e
	}
	var owner roster.Instance
	if e.Owner != nil {
		owner = j.instance(e.Owner.Environment, e.Owner.Instance)
	}
	switch {
	case slices.ContainsFunc(e.Problems, ofSelf):
		e.Health = Stuck
	case e.Owner == nil, e.Pause != nil:
		e.Health = Unknown
	case owner.Unwell == nil && owner.Work != nil: // One that has just started has neither report.
		e.Health, e.Doubt = Unknown, "its instance's release of envshard does not say whether reconciles fail"
	case unsure:
		e.unsure = true
		e.Health, e.Doubt = Unknown, fmt.Sprintf("it may be one of the %d unwell objects of its instance, which cannot name them all at once", owner.Unwell.Count)
	case owner.Stuck != "":
		e.Health, e.Doubt = Unknown, "its instance is stuck, so it may be waiting for a worker"
	}
	return e
}

func (j Judge) instance(environment, id string) roster.Instance {
	e, _ := j.Environment(environment)
	if at := slices.IndexFunc(e.Instances, func(i roster.Instance) bool { return i.ID == id }); at >= 0 {
		return e.Instances[at]
	}
	return roster.Instance{}
}

func (t Trouble) health() Health {
	return map[unwell.Reason]Health{unwell.Failing: Failing, unwell.Failed: Failed, unwell.Hanging: Hanging, unwell.CleanupFailing: Stuck}[t.Reason]
}

// ErrorFollows comes before the reconciler's own words, in the message of a problem.
const ErrorFollows = " The error: "

// describe has no duration in it, so that a status that is watched does not change every second.
func (t Trouble) describe(paused bool) string {
	since, controller := t.Since.UTC().Format(time.RFC3339), terminal.Shorten(t.Controller, 64)
	var text string
	switch t.Reason {
	case unwell.Hanging:
		text = fmt.Sprintf("Its reconcile by the controller %q has not returned since %s, in instance %s of %q.", controller, since, t.Instance, t.Environment)
	case unwell.Failed:
		text = fmt.Sprintf("Its reconcile failed for good at %s, and is not tried again until something changes.", since)
	case unwell.CleanupFailing:
		text = fmt.Sprintf("It is terminating, and its cleanup has failed since %s.", since)
	default:
		text = fmt.Sprintf("Its reconciles have failed since %s.", since)
	}
	switch {
	case t.Moved:
		text += " It has just moved, and its next owner has yet to report."
	case paused:
		text += " It is paused."
	case !t.NextTry.IsZero():
		text += " The next try is at " + t.NextTry.UTC().Format(time.RFC3339) + "."
	}
	switch {
	case t.Reason == unwell.Hanging:
		return text
	case t.Error == "":
		return text + " No Event with its error could be read yet. The operator's log has it."
	default:
		return text + ErrorFollows + t.Error
	}
}

// facts are for "explain". A time is also given from now, since people on call think in minutes.
func (t Trouble) facts(now time.Time, paused bool) []Fact {
	since := fmt.Sprintf("%s, for %s", t.Since.UTC().Format(time.RFC3339), terminal.Duration(t.Lasted.Round(time.Second)))
	if t.Failures > 0 {
		since += ", " + terminal.Count(t.Failures, "failure") + " in a row"
	}
	facts := []Fact{{"Controller", terminal.Shorten(t.Controller, 64)}, {"Since", since}}
	if t.Reason == unwell.Hanging {
		return facts
	}
	next := "not reported"
	switch wait := t.NextTry.Sub(now).Round(time.Second); {
	case paused:
		next = "when the pause ends"
	case t.Moved:
		next = "by its next owner"
	case t.Reason == unwell.Failed:
		next = "none, until something changes"
	case !t.NextTry.IsZero() && wait > 0:
		next = fmt.Sprintf("%s, in %s", t.NextTry.UTC().Format(time.RFC3339), terminal.Duration(wait))
	case !t.NextTry.IsZero():
		next = "now"
	}
	return append(facts, Fact{"Next try", next}, Fact{"Error", terminal.Shorten(t.Error, 700)})
}

// unlistedProblems names the unwell objects that were not read, because they have no claim or
// are gone, and counts those that cannot be named. listed has the keys of the objects that were
// read, and named counts the unwell among them. unsure says that one of the others may be unwell.
func (j Judge) unlistedProblems(listed map[unwell.Key]bool, named int, unsure bool) (problems []Problem) {
	candidates, count, overflows := map[unwell.Key]unwell.Object{}, 0, false
	for key, notice := range j.Notices {
		candidates[key] = notice.Object
	}
	for environment, i := range j.Instances() {
		if !i.Unwell.Names() {
			continue
		}
		if atWork(j.Snapshot, environment, i) {
			count, overflows = count+i.Unwell.Count, overflows || i.Unwell.Count > len(i.Unwell.Worst)
		}
		for _, o := range i.Unwell.Worst {
			candidates[o.Key()] = o
		}
	}
	for _, key := range slices.Sorted(maps.Keys(candidates)) {
		o := candidates[key]
		if listed[key] || (j.Namespace != "" && o.Namespace != j.Namespace) {
			continue
		}
		reference := unwellReference(o)
		claimed := slices.ContainsFunc(j.Operator.Kinds, func(k format.Kind) bool { return k.Group == reference.Group && k.Kind == reference.Kind })
		// A claimed object that was not read is gone. Only a last call that fails can still matter.
		trouble, _ := j.troubleOf(key, nil)
		if trouble == nil || (claimed && (trouble.Moved || (o.Reason != unwell.CleanupFailing && o.Reason != unwell.Hanging))) ||
			(trouble.Moved && len(j.View("").Environments(roster.Running)) == 0) {
			continue
		}
		if problems = append(problems, Problem{Reason: string(trouble.Reason), Object: &reference, Message: trouble.describe(false)}); !trouble.Moved {
			named++
		}
	}
	slices.SortStableFunc(problems, func(a, b Problem) int { return strings.Compare(a.Object.String(), b.Object.String()) })
	switch {
	case j.Namespace == "" && count > named && overflows:
		problems = append(problems, Problem{Reason: MoreUnwell, Message: fmt.Sprintf(
			"The instances count %d more unwell objects than are named here. Each instance names one more every second, in an Event.", count-named)})
	case j.Namespace != "" && unsure:
		problems = append(problems, Problem{Reason: MoreUnwell, Message: fmt.Sprintf(
			"The instances count %d unwell objects in all namespaces, and some that are not named yet may be in this one.", count)})
	}
	return problems
}

func unwellReference(o unwell.Object) Reference {
	return Reference{schema.FromAPIVersionAndKind(o.APIVersion, o.Kind).Group, o.Kind, o.Namespace, o.Name}
}

// LongReconciles words the reconciles that have run for long in an instance, and so hold up its drain.
func LongReconciles(i roster.Instance) (lines []string) {
	if i.Unwell == nil {
		return nil
	}
	running := slices.DeleteFunc(slices.Clone(i.Unwell.Worst), func(o unwell.Object) bool { return o.Reason != unwell.Hanging })
	if slowest := i.Unwell.Slowest; slowest != nil {
		running = append(running, *slowest)
	}
	for _, o := range running {
		lines = append(lines, fmt.Sprintf("the reconcile of %s has run for %s", unwellReference(o), terminal.Duration(i.Unwell.At.Sub(o.Since))))
	}
	return lines
}

// State is the word for where an object stands with its operator.
func (e Explanation) State() string {
	switch {
	case e.unplaced():
		return "Unknown"
	case e.Moving():
		return "Moving"
	case e.withoutEnvshard():
		return "Unsharded"
	case e.Owner == nil:
		return "Ownerless"
	case e.Pause != nil && e.Pause.Quarantine != (format.Quarantine{}):
		return "Quarantined"
	case e.Pause != nil:
		return "Paused"
	case e.TerminatingSince != nil:
		return "Terminating"
	case e.Route.Source == decision.FromLoan:
		return "Borrowed"
	default:
		return "Owned"
	}
}

// Message is the most useful thing to say of an object in one line. It is empty if all is well.
func (e Explanation) Message() string {
	switch {
	case e.Trouble != nil:
		return cmp.Or(e.Trouble.Error, e.Trouble.describe(e.Pause != nil))
	case len(e.Problems) > 0:
		return e.Problems[0].Message
	case e.Pause != nil:
		return "Paused: " + e.Pauses[0].Describe()
	default:
		return e.Doubt
	}
}
