package adopt

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"envshard.dev/envshard/cmd/envshard/internal/adopt/edit"
	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/roles"
)

const kustomization = `# What envshard needs beside the manager's own role.
resources:
- leases.yaml
configurations:
- kustomizeconfig.yaml
`

const kustomizeConfig = `# This lets kustomize rename the priority level in the FlowSchema too.
nameReference:
- kind: PriorityLevelConfiguration
  fieldSpecs:
  - kind: FlowSchema
    path: spec/priorityLevelConfiguration/name
`

// rbacEntry matches the line of a kustomization that includes the operator's roles, such as ../rbac.
var rbacEntry = regexp.MustCompile(`(?m)^([ \t]*- +)["']?\.\./((?:[\w-]+/)*rbac)/?["']?[ \t]*(?:#[^\r\n]*)?(\r?\n|\z)`)

// addManifests gives a project that is laid out as kubebuilder's are a Role for
// the Leases, and a FlowSchema that keeps their renewals from waiting behind other requests.
func (a *adoption) addManifests() ([]edit.Change, error) {
	config := filepath.Join(a.moduleDir(), "config")
	top := edit.Change{Path: filepath.Join(config, "default", "kustomization.yaml")}
	top.Before, _ = os.ReadFile(top.Path) // A project without it gets the note below.
	if _, err := os.Stat(filepath.Join(config, "envshard")); err == nil {
		return nil, nil
	}
	entry := rbacEntry.FindSubmatchIndex(top.Before)
	if entry == nil {
		a.notef("No config/default/kustomization.yaml includes a folder named rbac, so no manifest was added. " +
			"\"envshard rbac production\" prints the Role and the FlowSchema for the Leases.")
		return nil, nil
	}
	// The new line goes before the old one's line end, which the last line of a file may lack.
	line := edit.WithLineEndsOf(top.Before, rbacEntry.Expand(nil, []byte("\n${1}../envshard"), top.Before, entry))
	top.After = slices.Concat(top.Before[:entry[6]], line, top.Before[entry[6]:])
	binding := filepath.Join(config, string(top.Before[entry[4]:entry[5]]), "leader_election_role_binding.yaml")

	var settings struct {
		Namespace string `json:"namespace"`
	}
	if yaml.Unmarshal(top.Before, &settings) == nil && settings.Namespace != "" && settings.Namespace != a.LeaseNamespace {
		a.notef("config/default puts the operator and its Roles in %s, so it may not write Leases in %s. You probably want --lease-namespace %[1]s.", settings.Namespace, a.LeaseNamespace)
	}
	operator := cluster.Operator{Name: a.Operator, LeaseNamespace: a.LeaseNamespace}
	var leases []byte
	for i, object := range slices.Concat(a.leaseRole(binding, operator), roles.FlowControl(operator)) {
		text, err := yaml.Marshal(object)
		if err != nil {
			return nil, fmt.Errorf("cannot encode %s: %w", object.GetName(), err)
		}
		if i > 0 {
			leases = append(leases, "---\n"...)
		}
		leases = append(leases, text...)
	}
	return []edit.Change{
		top,
		{Path: filepath.Join(config, "envshard", "kustomization.yaml"), After: []byte(kustomization)},
		{Path: filepath.Join(config, "envshard", "kustomizeconfig.yaml"), After: []byte(kustomizeConfig)},
		{Path: filepath.Join(config, "envshard", "leases.yaml"), After: leases},
	}, nil
}

// leaseRole returns the Role for the Lease namespace, bound to the subjects of the RoleBinding in a file.
func (a *adoption) leaseRole(binding string, operator cluster.Operator) []metav1.Object {
	var election rbacv1.RoleBinding
	text, _ := os.ReadFile(binding)
	if yaml.Unmarshal(text, &election) != nil || len(election.Subjects) == 0 {
		a.notef("%s does not name the operator's ServiceAccount. \"envshard rbac production\" prints the Role that it needs for the Leases.", a.relative(binding))
		return nil
	}
	all := roles.For(roles.Production, operator, "")
	role := all[slices.IndexFunc(all, func(role roles.Role) bool { return role.Namespace == operator.LeaseNamespace })]
	return []metav1.Object{&role, &rbacv1.RoleBinding{
		TypeMeta:   metav1.TypeMeta{APIVersion: role.APIVersion, Kind: "RoleBinding"},
		ObjectMeta: role.ObjectMeta,
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: role.Kind, Name: role.Name},
		Subjects:   election.Subjects,
	}}
}
