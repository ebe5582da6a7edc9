package roles

import (
	"fmt"
	"reflect"
	"testing"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/internal/protocol/format"
)

func courier() (operator cluster.Operator) {
	operator.Name, operator.LeaseNamespace = "courier", "courier-leases"
	operator.Kinds = []format.Kind{{Group: "courier.envshard.dev", Resource: "tokens", Namespaced: true}}
	return operator
}

func TestApplyingOneOutputChangesNoRoleOfAnother(t *testing.T) {
	applied, by := map[string]Role{}, map[string]string{}
	for _, audience := range []Audience{Production, Developer, Viewer, Tenant} {
		for _, namespace := range []string{"", "team-a", "courier", "courier-leases", "leases", "objects", "namespace"} {
			output := fmt.Sprintf("%s -n %q", audience, namespace)
			for _, role := range For(audience, courier(), namespace) {
				key := role.Namespace + "/" + role.Name
				if before, ok := applied[key]; ok && !reflect.DeepEqual(before.Rules, role.Rules) {
					t.Errorf("%s changes the %s %s of %s", output, role.Kind, key, by[key])
				}
				applied[key], by[key] = role, output
			}
		}
	}
}

// Both kinds of developer may be bound to that ClusterRole, so any rules would be wrong for one of them.
func TestTheLastReleasesDeveloperClusterRoleIsLeftAlone(t *testing.T) {
	for _, namespace := range []string{"", "team-a"} {
		for _, role := range For(Developer, courier(), namespace) {
			if role.Name == "envshard-courier-developer" {
				t.Errorf("-n %q overwrites %s", namespace, role.Name)
			}
		}
	}
}
