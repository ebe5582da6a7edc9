package command

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/cmd/envshard/internal/terminal"
	"envshard.dev/envshard/internal/protocol/format"
)

// problemsShown is how many problems of one reason are listed without -o wide.
const problemsShown = 5

func (a *app) printStatus(status report.Status, output terminal.Format) error {
	if output.Structured() {
		if err := terminal.Encode(a.term, output, status); err != nil {
			return err
		}
	}
	for i, operator := range status.Operators {
		if !output.Structured() {
			if i > 0 {
				a.term.Printf(terminal.Plain, "")
			}
			a.printOperator(operator, output == terminal.Wide)
		}
		for _, unread := range operator.Unread {
			a.term.Warnf("the status of %s is incomplete: %s", operator.Name, unread)
		}
		if i > 0 && status.Operators[i-1].Name == operator.Name {
			a.term.Warnf("%s has Leases in both %s and %s, and anybody may create a Lease. Name the real namespace with --lease-namespace.",
				operator.Name, status.Operators[i-1].LeaseNamespace, operator.LeaseNamespace)
		}
	}
	return nil
}

func (a *app) printOperator(operator report.Operator, wide bool) {
	a.term.Printf(terminal.Heading, "%s, with its Leases in %s: %s, %d without an owner",
		operator.Name, operator.LeaseNamespace, terminal.Count(operator.Objects, "object"), operator.Ownerless)
	a.term.Printf(terminal.Plain, "Kinds: %s", cmp.Or(strings.Join(operator.Kinds, ", "), "none"))
	for _, p := range operator.Pauses {
		a.term.Printf(terminal.Notice, "Paused: %s", p.Describe())
	}
	if operator.Paused > 0 {
		a.term.Printf(terminal.Notice, "Paused: %s", terminal.Count(operator.Paused, "object"))
	}
	if operator.Rollout != nil {
		a.printRollout(operator.Rollout)
	}

	environments := [][]string{{"ENVIRONMENT", "STATE", "LEADER", "OBJECTS", "BORROWED"}}
	instances := [][]string{{"ENVIRONMENT", "INSTANCE", "ROLE", "STATE", "PARTITIONS", "OBJECTS", "VERSION", "HOST"}}
	if wide {
		environments[0], instances[0] = append(environments[0], "TERM"), append(instances[0], "RANGES")
	}
	for _, e := range operator.Environments {
		name := e.Name
		if name == operator.DefaultEnvironment {
			name += " (default)"
		} else if c := operator.Canary; c != nil && name == c.Environment {
			name += " (canary, " + strconv.Itoa(c.Percent) + "%)"
		}
		row := []string{name, e.State, e.Leader, strconv.Itoa(e.Objects), strconv.Itoa(e.Borrowed), e.Term}
		environments = append(environments, row[:len(environments[0])])
		for _, i := range e.Instances {
			row := []string{
				e.Name, i.ID, string(i.Role), string(i.State), strconv.Itoa(i.PartitionCount), strconv.Itoa(i.Objects),
				terminal.Shorten(i.Version, 40), terminal.Shorten(i.Host, 64), i.Partitions.String(),
			}
			switch {
			case i.Role == format.Keeping:
				row[4], row[5] = "-", "-"
			case i.Stuck != "":
				row[3] += ",stuck"
			case i.Drained:
				row[3] += ",drained"
			}
			instances = append(instances, row[:len(instances[0])])
		}
	}
	controllers := [][]string{{"CONTROLLER", "KIND", "RUNS"}}
	for _, c := range operator.Controllers {
		controllers = append(controllers, []string{terminal.Shorten(c.Name, 64), c.Kind, c.Runs()})
	}
	for _, table := range [][][]string{environments, instances, controllers} {
		if len(table) > 1 {
			a.term.Printf(terminal.Plain, "")
			a.term.Table(table)
		}
	}
	a.term.Printf(terminal.Plain, "")
	if len(operator.Problems) == 0 && len(operator.Unread) == 0 {
		a.term.Printf(terminal.Good, "No problems.")
	}
	a.printProblems(operator.Problems, wide)
}

func (a *app) printProblems(problems []report.Problem, wide bool) {
	problems = slices.Clone(problems)
	slices.SortStableFunc(problems, func(a, b report.Problem) int { return cmp.Compare(a.Reason, b.Reason) })
	for len(problems) > 0 {
		count := 1
		for count < len(problems) && problems[count].Reason == problems[0].Reason {
			count++
		}
		a.term.Printf(terminal.Bad, "%s: %d", problems[0].Reason, count)
		for i, problem := range problems[:count] {
			if i == problemsShown && !wide {
				a.term.Printf(terminal.Plain, "  and %d more, which -o wide lists", count-i)
				break
			}
			line := terminal.Shorten(problem.Message, 800)
			if problem.Object != nil {
				line = problem.Object.String() + ": " + line
			}
			a.term.Printf(terminal.Plain, "  %s", line)
			if problem.Fix != "" {
				a.term.Printf(terminal.Heading, "    %s", problem.Fix)
			}
		}
		problems = problems[count:]
	}
}
