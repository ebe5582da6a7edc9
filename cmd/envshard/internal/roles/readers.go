package roles

import (
	"slices"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/internal/protocol/format"
)

// This file has the roles that write no Lease, and so cannot stop or join production.

var reading = []string{"get", "list", "watch"}

// forReader returns a viewer's or a tenant's roles, for one namespace or all.
func forReader(audience Audience, operator cluster.Operator, namespace string) []Role {
	name, leases := "envshard-"+operator.Name+"-"+string(audience), rule("coordination.k8s.io", "leases", reading...)
	namespaces := rule("", "namespaces", reading...)
	if namespace != "" {
		name, namespaces.ResourceNames = name+"-"+namespace, []string{namespace}
	}
	objects := role(name, namespace, rule("", "events", "list", "watch"))
	for _, kind := range readableKinds(operator) {
		verbs := reading
		if _, claimed := cluster.FindKind(operator.Kinds, kind); claimed && audience == Tenant {
			verbs = append(slices.Clone(reading), "patch")
		}
		if kind.Namespaced || namespace == "" {
			objects.Rules = append(objects.Rules, kindRule(kind, verbs...))
		}
	}
	if namespace == "" {
		objects.Rules = append(objects.Rules, namespaces, leases)
		return []Role{objects}
	}
	// Without a suffix, this Role for the namespace "a-leases" would have the name of the Lease Role for "a".
	objects.Name += "-objects"
	return []Role{role(name+"-leases", operator.LeaseNamespace, leases), role(name+"-namespace", "", namespaces), objects}
}

// readableKinds returns the kinds that the operator reconciles, without Secrets. The CLI
// reads only metadata, but RBAC cannot allow just that.
func readableKinds(operator cluster.Operator) []format.Kind {
	kinds := slices.Clone(operator.Kinds)
	for _, c := range operator.Controllers {
		if _, known := cluster.FindKind(kinds, c.Kind); c.Kind.Resource != "" && !known {
			kinds = append(kinds, c.Kind)
		}
	}
	return slices.DeleteFunc(kinds, isSecret)
}

func isSecret(kind format.Kind) bool { return kind.Group == "" && kind.Resource == "secrets" }

// readerNotes says what a viewer's or a tenant's roles allow.
func readerNotes(audience Audience, operator cluster.Operator, namespace string) []string {
	where := "every namespace"
	if namespace != "" {
		where = "the namespace " + namespace
	}
	lines := []string{"The " + string(audience) + "'s roles allow:", "- reading the operator's objects and all Events in " + where + ";"}
	if audience == Tenant {
		lines = append(lines, "- changing any field of the operator's objects there, and so pausing and routing them;")
	}
	lines = append(lines, "- reading the operator's Leases, which name a few busy and unwell objects of any namespace, and have no error's text.",
		"They write no Lease, so they can neither stop production nor join it.")
	if slices.ContainsFunc(operator.Kinds, isSecret) {
		lines = append(lines, "They leave out Secrets, which the operator reconciles. Whoever needs those in a command must be given them separately.")
	}
	if namespace != "" {
		lines = append(lines, "With them, give every command -n "+namespace+" --lease-namespace "+operator.LeaseNamespace+".")
	}
	return append(lines, "To grant them:")
}
