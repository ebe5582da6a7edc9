package report

import (
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/terminal"
	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/roster"
	"envshard.dev/envshard/internal/unwell"
)

// EventReasons are those of the Events that explain a problem.
var EventReasons = []string{string(decision.WriteRefused)}

// A Judge explains objects as of one snapshot of the Leases.
type Judge struct {
	*cluster.Snapshot
	// NamespaceRoutes has the route annotations of the objects' namespaces.
	NamespaceRoutes map[string]string
	// Warnings has the Events with the reasons in [EventReasons], if they were read.
	Warnings map[cluster.Warning]string
	// Notices has the Events of unwell objects, if they were read.
	Notices cluster.Notices
	// Stalls has the Events of stalled instances, if they were read.
	Stalls []cluster.Stall
	// Outsider is nil unless a process without envshard leads the operator.
	Outsider *cluster.Outsider
	// Namespace is the one to which the objects are limited, or empty.
	Namespace  string
	ServerTime time.Time
	Invocation Invocation
}

// Explain says where an object of a kind that is claimed is, and how it is doing.
func (j Judge) Explain(object cluster.Object) Explanation {
	return j.WithHealth(j.Place(object), object)
}

// Place asks the library what the environment that an object is routed to
// does with it, and finds the instance there that has its partition.
func (j Judge) Place(object cluster.Object) Explanation {
	operator := j.Operator
	subject := operator.Subject(object)
	// Only an instance knows for how long it has waited for an absent environment.
	subject.NamespaceRoute, subject.TerminatingSince = j.NamespaceRoutes[object.Namespace], j.Now

	route := j.View("").Resolve(subject, j.Now)
	environment, _ := j.Environment(route.Environment)
	if environment.Profile.DefaultEnvironment != "" {
		subject.Partition = format.PartitionOf(object.Namespace, object.Name, environment.Profile.ByNamespace)
	}
	view := j.View(route.Environment)
	verdict := decision.Decide(subject, view, j.Now)

	e := Explanation{
		Object: ReferenceTo(object), Operator: operator.Name, LeaseNamespace: operator.LeaseNamespace,
		Route: Route{route.Text, route.Source, route.Environment},
		Loan:  object.Annotations[operator.Keys.Loan], Claim: object.Annotations[operator.Keys.Claim],
		Partition: int(subject.Partition), Finalizers: append([]string{}, object.Finalizers...),
		Verdict: verdict, Problems: []Problem{},
	}
	// An Event outlasts its cause, so it counts only while the object needs a patch.
	refusal := ""
	if e.NeedsPatch() {
		refusal = j.Warnings[cluster.Warning{Operator: operator.Name, Reason: string(decision.WriteRefused), Object: object.UID}]
	}
	reserved := verdict.Action == decision.Claim && view.Reserved(subject)
	if reserved && refusal == "" {
		refusal = "The API server will not store its claim. It is reconciled without, and cannot be routed, lent or paused by an annotation of its own."
	}
	held, abandoned := verdict.Action == decision.Reconcile || verdict.Action == decision.Repair || reserved, j.Abandoned(object.Kind)
	switch holder, _ := j.Environment(verdict.Holder); {
	case abandoned:
	case held:
		e.Owner = j.owner(environment, subject.Partition)
	case refusal != "" && verdict.Action == decision.Wait:
		// Its holder cannot release it, and so keeps it.
		e.Owner = j.owner(holder, format.PartitionOf(object.Namespace, object.Name, holder.Profile.ByNamespace))
	}
	add := func(reason, message, fix string) {
		e.Problems = append(e.Problems, Problem{reason, &e.Object, message, fix})
	}
	switch {
	case abandoned && !operator.Marked(object):
		e.Notes = append(e.Notes, fmt.Sprintf("%s no longer reconciles this kind.", operator.Name))
		return e
	case abandoned:
		add(AbandonedKind, fmt.Sprintf("%s no longer reconciles its kind, and will not take its claim or finalizer off.", operator.Name), j.Invocation.envshard(operator, object, "release"))
	case j.Outsider != nil && e.Owner == nil:
		add(WithoutEnvshard, j.outsiderMessage(), "")
	case refusal != "":
		add(string(decision.WriteRefused), refusal, "")
	case verdict.Problem == decision.AbsentEnvironment && route.Source == decision.FromLoan:
		add(string(verdict.Problem), fmt.Sprintf("It is lent to %q, which has no working instance. Start the operator with ENVSHARD_ENVIRONMENT=%s, or end \"envshard borrow\".",
			route.Environment, route.Environment), "")
	case verdict.Problem != "":
		add(string(verdict.Problem), view.Explain(subject, verdict), j.fix(object, verdict))
	case e.Owner == nil && held:
		add(NoOwnerYet, fmt.Sprintf("Its partition is on its way to a live instance of %q.", route.Environment), "")
	case e.Owner == nil && e.Claim == "":
		// No Lease says which namespaces and labels an operator's cache is limited to.
		add(NoOwnerYet, fmt.Sprintf("%q has yet to claim it. If that lasts, the operator does not watch its namespace or labels, or an Event says why the claim fails.",
			route.Environment), "")
	case e.Owner == nil:
		add(NoOwnerYet, fmt.Sprintf("%q has yet to claim it: %s.", route.Environment, verdict.Reason), "")
	}
	if j.Outsider == nil {
		e.setPauses(j.PausesOf(object, route.Environment))
	}
	if slices.ContainsFunc(e.Pauses, func(p Pause) bool { return p.Quarantine != format.Quarantine{} }) {
		add(Quarantined, "Instances crashed while they reconciled it. It is paused until it is edited or resumed, or another version runs. It can be borrowed, to debug that.",
			j.Invocation.envshard(operator, object, "resume"))
	}
	if at := rolledBack(object, operator.Keys.Route); at != nil {
		e.Notes = append(e.Notes, fmt.Sprintf(`"kubectl rollout undo" seems to have rolled it back at %s. That also gives a Deployment the annotations of the old revision, `+
			"so its route, or the lack of one, is from then. A route on the namespace is safe from that.", at.UTC().Format(time.RFC3339)))
	}
	if object.DeletionTimestamp != nil {
		e.TerminatingSince = new(object.DeletionTimestamp.UTC())
		if message, fix := j.stuck(object, e); message != "" {
			add(StuckDeletion, message, fix)
		}
	}
	return e
}

func (j Judge) outsiderMessage() string {
	return fmt.Sprintf("%s. It knows nothing of routes, loans and pauses. Instances with envshard wait until it has stopped.", j.Outsider)
}

// withoutEnvshard reports whether the object is left to a process without envshard.
func (e Explanation) withoutEnvshard() bool {
	return len(e.Problems) > 0 && e.Problems[0].Reason == WithoutEnvshard
}

// rolledBack returns when a Deployment was rolled back, unless its route has been set since.
// A roll-back's field manager is plain "kubectl". Other commands use names like "kubectl-edit".
func rolledBack(object cluster.Object, routeKey string) (at *metav1.Time) {
	if object.Kind.Group != "apps" || object.Kind.Kind != "Deployment" {
		return nil
	}
	for _, entry := range object.ManagedFields {
		switch fields := entry.FieldsV1.GetRawString(); {
		case entry.Manager == "kubectl" && entry.Operation == metav1.ManagedFieldsOperationUpdate && strings.Contains(fields, `"f:template"`):
			at = entry.Time
		case strings.Contains(fields, `"f:`+routeKey+`"`):
			return nil
		}
	}
	return at
}

// NeedsPatch reports whether the object waits for a claim, a repair or a release, which the API server may refuse.
func (e Explanation) NeedsPatch() bool {
	return slices.Contains([]decision.Action{decision.Claim, decision.Repair, decision.Wait}, e.Verdict.Action)
}

// ExplainUnplaced is for an object of which only the operator knows where it goes.
func (j Judge) ExplainUnplaced(why string) Explanation {
	return Explanation{Operator: j.Operator.Name, LeaseNamespace: j.Operator.LeaseNamespace, Problems: []Problem{}, Doubt: why}
}

func (e Explanation) unplaced() bool { return e.Route == Route{} }

// ExplainUnclaimed explains an object that has no claim and no root. It goes with the
// partition of a name, which is its own or that of a root that is gone.
func (j Judge) ExplainUnclaimed(name Reference) Explanation {
	operator := j.Operator
	environment, _ := j.Environment(operator.DefaultEnvironment)
	partition := format.PartitionOf(name.Namespace, name.Name, operator.ByNamespace)
	e := Explanation{
		Operator: operator.Name, LeaseNamespace: operator.LeaseNamespace, Partition: int(partition), Owner: j.owner(environment, partition),
		Route: Route{operator.DefaultEnvironment, decision.FromDefault, operator.DefaultEnvironment}, Problems: []Problem{},
	}
	if j.Outsider != nil {
		e.Problems = append(e.Problems, Problem{Reason: WithoutEnvshard, Message: j.outsiderMessage()})
		return e
	}
	if e.setPauses(j.widePausesOf(name.Namespace)); e.Owner == nil {
		e.Problems = append(e.Problems, Problem{Reason: NoOwnerYet, Message: fmt.Sprintf("No live instance of %q has its partition.", operator.DefaultEnvironment)})
	}
	return e
}

func (j Judge) owner(environment roster.Environment, partition format.Partition) *Owner {
	for _, instance := range environment.Instances {
		if !instance.Partitions.Has(partition) && !instance.Draining.Has(partition) {
			continue
		}
		if state := j.Liveness(environment.Name, instance); state == cluster.Live || state == cluster.Unconfirmed {
			return &Owner{environment.Name, instance.ID, state, instance.Host, instance.Version}
		}
	}
	return nil
}

// awaitsFinalizers is for a deletion that the library's finalizer does not hold up. One of
// the others is, as a rule, the reconciler's own.
func (j Judge) awaitsFinalizers(object cluster.Object, e Explanation) (message, fix string) {
	awaited := terminal.Shorten(strings.Join(unwell.AwaitedFinalizers(&object.ObjectMeta, j.ServerTime), ", "), 300)
	switch {
	case awaited == "":
		return "", ""
	case e.Pause != nil:
		return fmt.Sprintf("It is terminating, and waits for the finalizer %s while it is paused.", awaited), j.resumeCommand(object, e)
	default:
		return fmt.Sprintf("It has been terminating for over a minute, and waits for the finalizer %s.", awaited), j.Invocation.kubectl(object, "describe")
	}
}

// stuck says why the operator's finalizer holds up a deletion, if it does.
func (j Judge) stuck(object cluster.Object, e Explanation) (message, fix string) {
	operator := j.Operator
	if !slices.ContainsFunc(object.Finalizers, operator.Keys.OwnsFinalizer) {
		return j.awaitsFinalizers(object, e)
	}
	switch {
	case j.Abandoned(object.Kind):
		return "It is terminating, and its cleanup will never run.", ""
	case e.Pause != nil:
		return "It is terminating, and its cleanup waits because it is paused.", j.resumeCommand(object, e)
	case e.Owner != nil || e.Moving():
		if j.ServerTime.Sub(object.DeletionTimestamp.Time) < unwell.DeletionPatience {
			return "", ""
		}
		return fmt.Sprintf("It has been terminating for over a minute, and its cleanup in %q has not succeeded. The operator's log and the object's Events say why.",
			e.Route.Environment), j.Invocation.kubectl(object, "describe")
	case len(j.View("").Environments(roster.Kept)) == 0:
		return fmt.Sprintf("It is terminating, and no instance of %s is left to clean up. Start one, or let the object go without its cleanup.", operator.Name),
			j.Invocation.envshard(operator, object, "release")
	case e.Route.Source == decision.FromLoan, e.Problems[0].Reason == string(decision.WriteRefused), e.Route.Environment == operator.DefaultEnvironment, e.Problems[0].Reason == string(decision.ForeignClaim):
		return "It is terminating, and its cleanup waits for an owner.", ""
	default:
		return fmt.Sprintf("It is terminating, and its cleanup waits for an owner. It falls to %q after a grace period of %s.",
			operator.DefaultEnvironment, terminal.Duration(time.Duration(operator.OrphanGraceSeconds)*time.Second)), ""
	}
}
