package report

import (
	"slices"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/terminal"
	"envshard.dev/envshard/sharding"
)

// An Invocation is how the user called us, so that a suggested command reaches
// the same program and the same cluster.
type Invocation struct {
	// Program is "envshard", or "kubectl" and "envshard".
	Program []string
	// Flags choose the cluster.
	Flags []string
}

func (i Invocation) envshard(operator cluster.Operator, object cluster.Object, verb string, args ...string) string {
	args = append(args, "--operator", operator.Name, "--lease-namespace", operator.LeaseNamespace)
	return i.line(i.Program, object, verb, args)
}

func (i Invocation) kubectl(object cluster.Object, verb string, args ...string) string {
	return i.line([]string{"kubectl"}, object, verb, args)
}

func (i Invocation) line(program []string, object cluster.Object, verb string, args []string) string {
	words := slices.Concat(program, []string{verb, object.Ref()}, args)
	if object.Namespace != "" {
		words = append(words, "-n", object.Namespace)
	}
	return terminal.ShellLine(append(words, i.Flags...)...)
}

// fix returns the command that solves a verdict's problem, if there is one.
func (j Judge) fix(object cluster.Object, verdict sharding.Verdict) string {
	operator, route := j.Operator, verdict.Route
	switch verdict.Problem {
	case sharding.MalformedClaim:
		return ""
	case sharding.ForeignClaim:
		// The claim may be the real operator's, and these Leases a stranger's.
		if !operator.Named {
			return ""
		}
		return j.Invocation.kubectl(object, "annotate", operator.Keys.Claim+"-")
	}

	staffed := j.View("").Environments(sharding.Staffed)
	target, misspelt := Nearest(route.Environment, j.View("").Environments(sharding.Absent))
	switch {
	case misspelt && verdict.Problem == sharding.UnknownEnvironment && slices.Contains(staffed, target):
	case slices.Contains(staffed, operator.DefaultEnvironment):
		target = operator.DefaultEnvironment
	default:
		// Production's objects are not to be sent to whoever happens to be there.
		return ""
	}
	if route.Source == sharding.FromNamespace {
		namespace := object.Namespace
		object = cluster.Object{Kind: cluster.NamespaceKind()}
		object.Name = namespace
	}
	return j.Invocation.envshard(operator, object, "route", target)
}

// Nearest returns the candidate that takes the fewest typing slips to get from
// name, and whether those are few enough for it to be what was meant.
func Nearest(name string, candidates []string) (nearest string, likely bool) {
	best := 0
	for _, candidate := range candidates {
		if d := distance(name, candidate); nearest == "" || d < best {
			nearest, best = candidate, d
		}
	}
	return nearest, nearest != "" && best <= max(1, len(name)/3)
}

// distance counts insertions, deletions, replacements and swaps of neighbours.
func distance(a, b string) int {
	d := make([][]int, len(a)+1)
	for i := range d {
		d[i] = make([]int, len(b)+1)
		for k := range d[i] {
			if i == 0 || k == 0 {
				d[i][k] = i + k
				continue
			}
			replace := d[i-1][k-1]
			if a[i-1] != b[k-1] {
				replace++
			}
			d[i][k] = min(replace, d[i-1][k]+1, d[i][k-1]+1)
			if i > 1 && k > 1 && a[i-1] == b[k-2] && a[i-2] == b[k-1] {
				d[i][k] = min(d[i][k], d[i-2][k-2]+1)
			}
		}
	}
	return d[len(a)][len(b)]
}
