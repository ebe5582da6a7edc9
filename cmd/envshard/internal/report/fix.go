package report

import (
	"slices"
	"strings"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/terminal"
	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/roster"
)

// An Invocation is how the user called us, so that a suggested command reaches
// the same program and the same cluster.
type Invocation struct {
	// Program is "envshard", or "kubectl" and "envshard".
	Program []string
	// Flags choose the cluster.
	Flags []string
}

// Name returns the program as the user types it.
func (i Invocation) Name() string { return strings.Join(i.Program, " ") }

// envshard leaves out a Lease namespace that nothing vouches for, since whoever
// pasted the flag would.
func (i Invocation) envshard(operator cluster.Operator, object cluster.Object, verb string, args ...string) string {
	if args = append(args, "--operator", operator.Name); operator.Trust(object) == nil {
		args = append(args, "--lease-namespace", operator.LeaseNamespace)
	}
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
func (j Judge) fix(object cluster.Object, verdict decision.Verdict) string {
	operator, route := j.Operator, verdict.Route
	switch verdict.Problem {
	case decision.MalformedClaim:
		return ""
	case decision.ForeignClaim:
		// The claim may be the real operator's, and these Leases a stranger's.
		if !operator.Named {
			return ""
		}
		return j.Invocation.kubectl(object, "annotate", operator.Keys.Claim+"-")
	}

	running := j.View("").Environments(roster.Running)
	target, misspelt := Nearest(route.Environment, j.View("").Environments(roster.Absent))
	switch {
	case misspelt && verdict.Problem == decision.UnknownEnvironment && slices.Contains(running, target):
	case slices.Contains(running, operator.DefaultEnvironment):
		target = operator.DefaultEnvironment
	default:
		// Production's objects are not to be sent to whoever happens to be there.
		return ""
	}
	if route.Source == decision.FromNamespace {
		namespace := object.Namespace
		object = cluster.Object{Kind: cluster.NamespaceKind()}
		object.Name = namespace
	}
	if operator.Trust(object) != nil {
		// This shows the key that these Leases would have us write.
		return j.Invocation.kubectl(object, "annotate", "--overwrite", operator.Keys.Route+"="+target)
	}
	return j.Invocation.envshard(operator, object, "route", target)
}
