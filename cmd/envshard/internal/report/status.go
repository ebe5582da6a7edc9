package report

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/roster"
	"envshard.dev/envshard/internal/unwell"
)

// Status is the state of some operators.
type Status struct {
	Operators []Operator `json:"operators"`
}

// Well reports whether all could be read, and there is no problem.
func (s Status) Well() bool {
	return !slices.ContainsFunc(s.Operators, func(o Operator) bool { return len(o.Problems)+len(o.Unread) > 0 })
}

// Settling reports whether there are problems, and all are of objects on their way to an owner.
func (s Status) Settling() bool {
	lasting := func(p Problem) bool { return p.Reason != NoOwnerYet }
	return !s.Well() && !slices.ContainsFunc(s.Operators, func(o Operator) bool { return len(o.Unread) > 0 || slices.ContainsFunc(o.Problems, lasting) })
}

// An Operator is the state of one.
type Operator struct {
	Name               string   `json:"name"`
	LeaseNamespace     string   `json:"leaseNamespace"`
	DefaultEnvironment string   `json:"defaultEnvironment"`
	Kinds              []string `json:"kinds"`
	Objects            int      `json:"objects"`
	Ownerless          int      `json:"ownerless"`
	Paused             int      `json:"paused"`
	// Unwell counts the objects that are named as failing, hanging or stuck in their deletion.
	Unwell       int           `json:"unwell"`
	Environments []Environment `json:"environments"`
	Problems     []Problem     `json:"problems"`
	// Controllers is empty if the operator's release does not list them.
	Controllers []Controller `json:"controllers"`
	// Canary is nil unless one is asked for.
	Canary *format.Canary `json:"canary,omitempty"`
	// Rollout is nil unless there is one, or the outcome of one.
	Rollout *Rollout `json:"rollout,omitempty"`
	// Pauses are those of namespaces and of the whole operator.
	Pauses []Pause `json:"pauses,omitempty"`
	// Unread says what could not be read, and so is missing from the rest.
	Unread []string `json:"unread"`
}

// A Controller says where a controller, or another Runnable, does its work.
type Controller struct {
	Name      string           `json:"name"`
	Placement format.Placement `json:"placement"`
	// Kind and Follows are resources, as in Operator.Kinds.
	Kind    string `json:"kind,omitempty"`
	Follows string `json:"follows,omitempty"`
}

// An Environment is the state of one.
type Environment struct {
	Name string `json:"name"`
	// State is running, kept (by a loan alone) or absent.
	State  string `json:"state"`
	Term   string `json:"term,omitempty"`
	Leader string `json:"leader,omitempty"`
	// Objects counts those that its instances work on, and Borrowed those lent to it.
	Objects   int        `json:"objects"`
	Borrowed  int        `json:"borrowed"`
	Instances []Instance `json:"instances"`
}

// An Instance is the state of one, or of a keeper.
type Instance struct {
	ID             string           `json:"id"`
	Role           format.Role      `json:"role"`
	State          cluster.Liveness `json:"state"`
	Version        string           `json:"version"`
	Host           string           `json:"host"`
	Partitions     format.Set       `json:"partitions"`
	PartitionCount int              `json:"partitionCount"`
	Objects        int              `json:"objects"`
	// Stuck names a controller whose workers are all blocked. Drained is by "envshard drain".
	Stuck   string `json:"stuck,omitempty"`
	Drained bool   `json:"drained,omitempty"`
}

// Summarize counts an operator's objects, and gathers its problems.
// It hands the explanation of each object to the functions in each.
func (j Judge) Summarize(objects []cluster.Object, wars []cluster.War, each ...func(Explanation)) Operator {
	operator := j.Operator
	summary := Operator{
		Name: operator.Name, LeaseNamespace: operator.LeaseNamespace, DefaultEnvironment: operator.DefaultEnvironment,
		Kinds: []string{}, Environments: []Environment{}, Problems: []Problem{}, Unread: []string{}, Controllers: []Controller{},
	}
	for _, kind := range operator.Kinds {
		if !j.Abandoned(kind) {
			summary.Kinds = append(summary.Kinds, cluster.Resource(kind).String())
		}
	}
	for _, c := range operator.Controllers {
		summary.Controllers = append(summary.Controllers, Controller{c.Name, c.Placement, cluster.Resource(c.Kind).String(), cluster.Resource(c.Root).String()})
	}
	owned, borrowed := map[format.Reference]int{}, map[string]int{}
	listed, named, unsure := make(map[unwell.Key]bool, len(objects)), 0, false
	for _, object := range objects {
		if j.Abandoned(object.Kind) && !operator.Marked(object) {
			continue
		}
		e := j.Explain(object)
		for _, see := range each {
			see(e)
		}
		if summary.Objects++; e.Pause != nil {
			summary.Paused++
		}
		if listed[unwell.KeyOf(object.Namespace, object.UID)], unsure = true, unsure || e.unsure; e.Trouble != nil && !e.Trouble.Moved {
			named++
		}
		if e.Health.Unwell() {
			summary.Unwell++
		}
		if e.withoutEnvshard() {
			e.Problems = e.Problems[1:] // It is said once, of the operator.
		} else if e.Owner == nil {
			summary.Ownerless++
		} else {
			owned[format.Reference{Environment: e.Owner.Environment, Token: e.Owner.Instance}]++
		}
		if e.Route.Source == decision.FromLoan {
			borrowed[e.Route.Environment]++
		}
		summary.Problems = append(summary.Problems, e.Problems...)
	}
	summary.Problems = append(summary.Problems, j.unlistedProblems(listed, named, unsure)...)
	summary.Problems = append(summary.Problems, j.stallProblems()...)
	if j.Outsider != nil {
		summary.Problems = append(summary.Problems, Problem{Reason: WithoutEnvshard, Message: j.outsiderMessage()})
	}
	summary.Pauses, summary.Problems = j.WidePauses(), append(summary.Problems, j.pauseProblems()...)
	for _, war := range wars {
		if o := war.Object; war.Operator == operator.Name {
			group := schema.FromAPIVersionAndKind(o.APIVersion, o.Kind).Group
			summary.Problems = append(summary.Problems, Problem{Reason: WriteWar, Object: &Reference{group, o.Kind, o.Namespace, o.Name}, Message: war.Message})
		}
	}
	for _, e := range j.Environments {
		environment := Environment{Name: e.Name, State: e.Presence.String(), Term: e.Term, Borrowed: borrowed[e.Name], Instances: []Instance{}}
		if e.Presence == roster.Running {
			environment.State = "running"
		}
		for _, i := range e.Instances {
			state, count := j.Liveness(e.Name, i), owned[format.Reference{Environment: e.Name, Token: i.ID}]
			if state == cluster.Stopped {
				continue
			}
			if i.ID == e.Leader && state != cluster.Dead {
				environment.Leader = i.ID
			}
			environment.Objects += count
			environment.Instances = append(environment.Instances, Instance{i.ID, i.Role, state, i.Version, i.Host, i.Partitions, i.Partitions.Len(), count, i.Stuck, i.Drained})
		}
		summary.Environments = append(summary.Environments, environment)
		summary.Problems = append(summary.Problems, j.environmentProblems(e)...)
	}
	if j.Canary.Percent > 0 {
		summary.Canary = &format.Canary{Environment: j.Canary.Environment, Percent: j.Canary.Percent, Before: j.Canary.Before}
	}
	summary.Rollout = RolloutOf(j.Snapshot)
	summary.Problems = append(summary.Problems, canaryProblems(j.Snapshot)...)
	return summary
}
