package roles

import (
	"fmt"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
)

// Notes returns what must be known before granting an audience's roles, and
// the commands that grant them.
func Notes(audience Audience, operator cluster.Operator, namespace string) []string {
	lines, subject := []string{"To grant production's:"}, "--serviceaccount NAMESPACE:NAME"
	switch audience {
	case Production:
	case Viewer, Tenant:
		lines, subject = readerNotes(audience, operator, namespace), "--group GROUP"
	case Developer:
		where := "every namespace"
		if namespace != "" {
			where = "the namespace " + namespace
		}
		subject = "--group GROUP"
		lines = []string{
			"Give the developer's only to people whom you trust with production. They allow:",
			"- reading the operator's objects, Events and namespaces in the whole cluster;",
			"- changing any field of the operator's objects in " + where + ", finalizers included;",
			"- writing every Lease in " + operator.LeaseNamespace + ", which is enough to stop production or to join it.",
			"Routing a whole namespace also needs patch on it, which they do not allow.",
			"To grant them:",
		}
	}
	for _, role := range For(audience, operator, namespace) {
		if role.Namespace == "" {
			lines = append(lines, fmt.Sprintf("  kubectl create clusterrolebinding %s --clusterrole %[1]s %s", role.Name, subject))
		} else {
			lines = append(lines, fmt.Sprintf("  kubectl create rolebinding %s --role %[1]s -n %s %s", role.Name, role.Namespace, subject))
		}
	}
	return lines
}
