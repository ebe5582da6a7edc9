package loan

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/cmd/envshard/internal/terminal"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/liveness"
	"envshard.dev/envshard/internal/protocol/roster"
)

// The ways in which a loan can end by itself.
var (
	errLapsed  = errors.New("the loan has lapsed: its Lease was lost, as happens when the machine sleeps or is offline. Run the command again for a new one")
	errRemoved = errors.New("nothing is on loan any more. Run the command again for a new loan")
	errDeleted = errors.New("everything that was on loan has been deleted")
)

// A vigil is the state of one [Loan.keep].
type vigil struct {
	*Loan
	// removed says that somebody took a loan away.
	removed bool
	// told has the last line on each topic, so that only news is told.
	told map[string]string
}

// keep tells what becomes of the objects, until ctx ends or the loan lapses.
// Unless it is to stay, it also returns once nothing is or can be on loan.
func (l *Loan) keep(ctx context.Context, stay bool) error {
	v := &vigil{Loan: l, told: map[string]string{}}
	for {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-l.keeper.done:
			return errLapsed
		case <-time.After(max(250*time.Millisecond, l.mirror.Pace())):
		}
		if !l.keeper.holding() {
			v.tell("state", "The Lease is not being renewed, so the loan may lapse.")
			continue
		}
		current := v.review(ctx)
		switch {
		case len(l.lent) > 0, l.newcomers != nil, stay:
			v.describe(current)
		case v.removed:
			return errRemoved
		default:
			return errDeleted
		}
	}
}

// review lends newcomers, and forgets the objects that lost their loan. It
// returns the others, as far as the mirror has them.
func (v *vigil) review(ctx context.Context) (current []cluster.Object) {
	confirmed := map[types.UID]bool{}
	for _, object := range v.mirror.Objects(v.Kinds()...) {
		if _, lent := v.lent[object.UID]; lent && v.carries(object) {
			current, confirmed[object.UID] = append(current, object), true
		} else if !v.met[object.UID] && v.newcomers != nil && v.newcomers.Matches(labels.Set(object.Labels)) && v.mayAnnotate(object) {
			v.welcome(ctx, object)
		}
	}
	for uid, object := range v.lent {
		if confirmed[uid] {
			continue
		}
		// The mirror may only be behind our own patch.
		switch object, err := v.Connection.Reread(ctx, object); {
		case errors.Is(err, cluster.ErrGone):
			v.term.Notef("%s has been deleted.", object)
			delete(v.lent, uid)
		// If all its marks are gone, as after "kubectl replace", the operator is about to put them back.
		case err == nil && !v.carries(object) && !v.Operator.Keys.Erased(v.Operator.Subject(object).Meta):
			v.term.Warnf("something removed the loan from %s, and it will not be put back. Production does that after a lapse.%s",
				object, v.scopeNote(object))
			v.removed = true
			delete(v.lent, uid)
		}
	}
	return current
}

// mayAnnotate is Trust for a newcomer, which production leaves unclaimed. With
// the usual key, a stranger's Lease has no say in which annotation is set.
func (v *vigil) mayAnnotate(object cluster.Object) bool {
	keys := v.Operator.Keys
	return v.Operator.Trust(object) == nil || object.Annotations[keys.Claim] == "" && keys.Loan == format.DefaultKeys(v.Operator.Name).Loan
}

// scopeNote is a sentence for an object that lacks our annotation and is lent all the same.
func (v *vigil) scopeNote(object cluster.Object) string {
	if snapshot, err := v.observer.Snapshot(); err == nil && v.keeperOf(object, snapshot) == v.keeper.reference.String() {
		return " It stays lent for as long as it matches."
	}
	return ""
}

// welcome annotates a newcomer, although the keeper's scope has lent it already.
// That way the loan outlasts a change of labels.
func (v *vigil) welcome(ctx context.Context, object cluster.Object) {
	v.lent[object.UID], v.met[object.UID] = object, true
	switch err := v.lend(ctx, object, v.keeper.reference, cluster.NoDryRun); {
	case err == nil:
		v.term.Notef("%s is new, and lent to %s too.", object, v.Environment)
	case ctx.Err() == nil:
		v.term.Warnf("cannot put the loan on a new object: %v.%s", err, v.scopeNote(object))
		delete(v.lent, object.UID)
	}
}

// describe says whether anybody works on the objects.
func (v *vigil) describe(current []cluster.Object) {
	if len(v.met) == 0 {
		v.tell("state", "Nothing is on loan yet. An object is lent as soon as it matches. If one should already, check the selector and --namespace.")
	}
	snapshot, err := v.observer.Snapshot()
	if err != nil || len(current) == 0 || len(current) < len(v.lent) {
		return
	}
	environment, _ := snapshot.Environment(v.Environment)
	if others := slices.DeleteFunc(report.Hosts(snapshot, environment), func(h string) bool { return h == v.host }); len(others) > 0 {
		v.tell("hosts", fmt.Sprintf("%s also runs on %s, which may get the objects. Unless that is meant, choose another --environment.",
			v.Environment, terminal.Shorten(strings.Join(others, ", "), 200)))
	}

	subject := current[0].String()
	if len(current) > 1 {
		subject = "the " + terminal.Count(len(current), "object")
	}
	judge := report.Judge{Snapshot: snapshot}
	var paused []report.Explanation
	for _, object := range current {
		switch e := judge.Place(object); {
		case e.Route.Environment != v.Environment, e.Moving():
			return
		case e.Owner == nil && slices.ContainsFunc(environment.Instances, silent):
			v.tell("state", fmt.Sprintf("The operator in %s has stopped renewing its Lease, as at a breakpoint. The loan holds.", v.Environment))
			return
		case e.Owner == nil:
			v.tell("state", fmt.Sprintf("Waiting for the operator to run in %s. The loan holds.", v.Environment))
			return
		case e.Pause != nil:
			paused = append(paused, e)
		}
	}
	if len(paused) > 0 {
		others := ""
		if len(paused) > 1 {
			others = fmt.Sprintf(" In all, %d of %s are paused.", len(paused), subject)
		}
		v.tell("state", fmt.Sprintf("%s does not reconcile %s, which is paused: %s.%s \"envshard resume\" ends a pause.",
			v.Environment, paused[0].Object, report.DescribePause(*paused[0].Pause), others))
		return
	}
	v.tell("state", fmt.Sprintf("%s now works on %s.", v.Environment, subject))
}

func silent(i roster.Instance) bool { return i.Role != format.Keeping && i.State == liveness.Dead }

func (v *vigil) tell(topic, line string) {
	if v.told[topic] != line {
		v.told[topic] = line
		v.term.Notef("%s", line)
	}
}
