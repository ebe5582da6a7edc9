// Package roles works out the least RBAC that the library and the CLI need.
package roles

import (
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/internal/protocol/format"
)

// An Audience is who a set of roles is for.
type Audience string

// The audiences.
const (
	// Production runs the operator.
	Production Audience = "production"
	// Developer runs the operator too, and the CLI.
	Developer Audience = "developer"
	// Viewer only looks.
	Viewer Audience = "viewer"
	// Tenant looks at, pauses and routes the objects of one namespace.
	Tenant Audience = "tenant"
)

// A Role is a Role or, without a namespace, a ClusterRole.
type Role struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Rules             []rbacv1.PolicyRule `json:"rules"`
}

// For returns an audience's roles. If namespace is not empty, a developer may
// write objects only there, and a viewer or a tenant sees no others.
//
// Roles with different rules never share a name, or applying one output would
// change the rights of those who were granted another.
func For(audience Audience, operator cluster.Operator, namespace string) []Role {
	if audience == Viewer || audience == Tenant {
		return forReader(audience, operator, namespace)
	}
	name := "envshard-" + operator.Name + "-" + string(audience)
	leases := role(name+"-leases", operator.LeaseNamespace,
		rule("coordination.k8s.io", "leases", "get", "list", "watch", "create", "update", "delete"))
	everywhere := role(name, "", rule("", "namespaces", "get", "list", "watch"))
	events := rule("", "events", "create", "patch")
	if audience == Developer {
		// "envshard status" finds write wars in Events, and "envshard watch" follows them.
		everywhere.Rules = append(everywhere.Rules, rule("", "events", "list", "watch"))
		// What a cleanup leaves behind is also reported in the Lease namespace.
		leases.Rules = append(leases.Rules, events)
		// The bare name stays unused. Clusters have a ClusterRole of that name from release
		// 0571e7a, to which developers with and without a namespace may both be bound.
		if everywhere.Name = name + "-read"; namespace == "" {
			everywhere.Name = name + "-all-namespaces"
		}
	} else {
		// A Pod's status proves that a replica has crashed.
		leases.Rules = append(leases.Rules, rule("", "pods", "list", "watch"))
	}

	if audience == Production || namespace == "" {
		everywhere.Rules = append(everywhere.Rules, events)
		for _, kind := range operator.Kinds {
			everywhere.Rules = append(everywhere.Rules, kindRule(kind, "get", "list", "watch", "patch"))
		}
		return []Role{leases, everywhere}
	}

	objects := role(name+"-objects", namespace, events)
	for _, kind := range operator.Kinds {
		// An instance watches every namespace, whatever it may write.
		everywhere.Rules = append(everywhere.Rules, kindRule(kind, "get", "list", "watch"))
		if kind.Namespaced {
			objects.Rules = append(objects.Rules, kindRule(kind, "patch"))
		}
	}
	return []Role{leases, everywhere, objects}
}

func role(name, namespace string, rules ...rbacv1.PolicyRule) Role {
	kind := "Role"
	if namespace == "" {
		kind = "ClusterRole"
	}
	return Role{
		TypeMeta:   metav1.TypeMeta{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: kind},
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: namespace},
		Rules:      rules,
	}
}

func kindRule(kind format.Kind, verbs ...string) rbacv1.PolicyRule {
	return rule(kind.Group, kind.Resource, verbs...)
}

func rule(group, resource string, verbs ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{resource}, Verbs: verbs}
}
