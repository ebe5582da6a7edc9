package report

import (
	"fmt"
	"slices"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/terminal"
)

// StalledInstance is the problem of an instance that says why it cannot work.
const StalledInstance = "StalledInstance"

// stallProblems goes by an instance's Lease while that is live, and otherwise by its Event.
func (j Judge) stallProblems() (problems []Problem) {
	stalls := slices.Clone(j.Stalls)
	for environment, i := range j.Instances() {
		if j.Liveness(environment, i) != cluster.Live {
			continue
		}
		stalls = slices.DeleteFunc(stalls, func(s cluster.Stall) bool { return s.Instance == i.ID })
		if i.Stall.Reason != "" {
			stalls = append(stalls, cluster.Stall{Environment: environment, Instance: i.ID, Host: i.Host, Message: i.Stall.Message})
		}
	}
	for _, s := range stalls {
		problems = append(problems, Problem{Reason: StalledInstance, Message: fmt.Sprintf("Instance %s of %.64q on %.64q cannot work on its objects: %s.",
			terminal.Shorten(s.Instance, 64), s.Environment, s.Host, terminal.Shorten(s.Message, 1000))})
	}
	return problems
}
