package report

import (
	"fmt"
	"slices"
	"strings"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/terminal"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/roster"
)

func (j Judge) environmentProblems(e roster.Environment) (problems []Problem) {
	if e.Unreadable != nil {
		problems = append(problems, Problem{Reason: UnreadableLease, Message: fmt.Sprintf("The Lease of %q cannot be read: %v.", e.Name, e.Unreadable)})
	}
	for _, i := range e.Instances {
		if i.Unreadable != nil {
			problems = append(problems, Problem{Reason: UnreadableLease, Message: fmt.Sprintf("The Lease of instance %s of %q cannot be read: %v.", i.ID, e.Name, i.Unreadable)})
		}
	}
	working := slices.DeleteFunc(slices.Clone(e.Instances), func(i roster.Instance) bool {
		return i.Role != format.Working || j.Liveness(e.Name, i) != cluster.Live
	})
	switch own, first := e.Profile.DefaultEnvironment == e.Name, j.Operator.DefaultEnvironment; {
	case len(working) == 0:
	case e.Profile.Yields:
		problems = append(problems, Problem{Reason: TwoDefaults, Message: fmt.Sprintf(
			"%q was started as the default environment, but %q was that first. So it leaves the objects that have no route alone. Give every instance the same --default-environment.",
			e.Name, e.Profile.DefaultEnvironment)})
	case own && e.Name != first:
		problems = append(problems, Problem{Reason: TwoDefaults, Message: fmt.Sprintf(
			"Both %q and %q take themselves for the default environment, and split new objects by chance. Give every instance the same --default-environment.", e.Name, first)})
	}
	for _, i := range working {
		if i.Stuck != "" {
			problems = append(problems, Problem{Reason: StuckInstance, Message: fmt.Sprintf(
				"Instance %s of %q on %.64q is stuck: requests wait for its controller %.64q, and no worker finishes a reconcile. Its partitions go to its peers, if any can take them. SIGQUIT makes it exit and print where it is blocked.",
				i.ID, e.Name, i.Host, i.Stuck)})
		}
		problems = append(problems, conflictProblems(e.Name, i)...)
		// Another version may well have other controllers.
		if at := slices.IndexFunc(working, func(peer roster.Instance) bool {
			return peer.Version == i.Version && peer.Controllers > i.Controllers
		}); at >= 0 {
			problems = append(problems, Problem{Reason: UnevenControllers, Message: fmt.Sprintf(
				"Instance %s of %q runs %d of the %d sharded controllers that %s does, so part of its share is not served. Code that adds a controller must run in every instance.",
				i.ID, e.Name, i.Controllers, working[at].Controllers, working[at].ID)})
		}
	}
	if hosts := Hosts(j.Snapshot, e); len(hosts) > 1 && e.Name != j.Operator.DefaultEnvironment && e.Name != j.Canary.Environment {
		problems = append(problems, Problem{Reason: SharedEnvironment, Message: fmt.Sprintf(
			"%q runs on %d hosts, which split its objects between them: %s. Unless that is meant, give each its own --environment.",
			e.Name, len(hosts), strings.Join(hosts, ", "))})
	}
	return problems
}

// conflictProblems names the objects to which an instance's writes mostly get a 409.
func conflictProblems(environment string, i roster.Instance) (problems []Problem) {
	if i.Work == nil {
		return nil
	}
	for at, o := range i.Work.Conflicted {
		message := fmt.Sprintf("%d of the last %d writes of %q to this %s got 409 Conflict. "+
			"The reconciler writes from a stale copy, creates what exists, or races another writer. A patch without a resourceVersion does not conflict.",
			o.Conflicts, o.Writes, environment, terminal.Shorten(o.Kind, 64))
		if more := i.Work.MoreConflicted; more > 0 && at == 0 {
			message += fmt.Sprintf(" Instance %s has at least %d more such objects than are listed.", i.ID, more)
		}
		problems = append(problems, Problem{Reason: WriteConflicts, Object: new(referenceOf(o)), Message: message})
	}
	return problems
}

// Hosts returns those on which an environment has a live instance or keeper.
func Hosts(snapshot *cluster.Snapshot, e roster.Environment) (hosts []string) {
	for _, i := range e.Instances {
		if i.Host != "" && snapshot.Liveness(e.Name, i) == cluster.Live {
			hosts = append(hosts, i.Host)
		}
	}
	slices.Sort(hosts)
	return slices.Compact(hosts)
}
