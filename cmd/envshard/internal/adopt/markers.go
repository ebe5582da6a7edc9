package adopt

import (
	"cmp"
	"fmt"
	"go/ast"
	"path"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"envshard.dev/envshard/cmd/envshard/internal/adopt/edit"
	"envshard.dev/envshard/cmd/envshard/internal/adopt/program"
)

var (
	markerPattern   = regexp.MustCompile(`^(//\s*\+kubebuilder:rbac:)(.*)`)
	argumentPattern = regexp.MustCompile(`(\w+)=(\{[^}]*\}|[^,]*)`)
)

// A marker is a comment from which controller-gen makes a rule of the operator's role.
type marker struct {
	comment *ast.Comment
	file    *program.File
	// prefix is the comment up to its arguments.
	prefix    string
	arguments map[string][]string
}

func (a *adoption) findMarkers() (markers []marker) {
	for _, file := range a.Program.Files {
		for _, group := range file.Comments {
			for _, comment := range group.List {
				match := markerPattern.FindStringSubmatch(comment.Text)
				if match == nil {
					continue
				}
				m := marker{comment, file, match[1], map[string][]string{}}
				for _, argument := range argumentPattern.FindAllStringSubmatch(match[2], -1) {
					values := strings.NewReplacer(`"`, "", "{", "", "}", "", " ", "", ",", ";").Replace(argument[2])
					m.arguments[argument[1]] = strings.Split(values, ";")
				}
				markers = append(markers, m)
			}
		}
	}
	return markers
}

func (m marker) has(argument string, values ...string) bool {
	return slices.ContainsFunc(m.arguments[argument], func(value string) bool { return value == "*" || slices.Contains(values, value) })
}

// missing returns those of some verbs that no marker grants on a resource, in one namespace or, for nil, in all.
func missing(markers []marker, namespace []string, group, resource string, verbs ...string) []string {
	groups := []string{group}
	if group == "" || group == "core" {
		groups = []string{"", "core"}
	}
	return slices.DeleteFunc(verbs, func(verb string) bool {
		return slices.ContainsFunc(markers, func(m marker) bool {
			return m.has("groups", groups...) && m.has("resources", resource) && m.has("verbs", verb) && m.arguments["resourceNames"] == nil &&
				(m.arguments["namespace"] == nil || slices.Equal(m.arguments["namespace"], namespace))
		})
	})
}

// grantPermissions adds what the library needs for a manager and for some controllers that are new to it.
func (a *adoption) grantPermissions(sharded []*Controller) ([]edit.Change, error) {
	markers := a.findMarkers()
	if a.manager.adopted && len(sharded) == 0 {
		return nil, nil
	}
	if len(markers) == 0 {
		a.notef("The source has no RBAC markers. \"envshard rbac production\" prints the Roles that the library needs.")
	} else {
		a.addMarkers(markers, sharded)
	}
	if a.manager.adopted {
		return nil, nil
	}
	return a.addManifests()
}

// addMarkers puts the new markers after the last of the first controller's own.
func (a *adoption) addMarkers(markers []marker, sharded []*Controller) {
	last := markers[len(markers)-1]
	for _, m := range markers {
		if len(sharded) > 0 && m.file == sharded[0].site.File {
			last = m
		}
	}
	file, added := a.edits.File(last.file), false
	grant := func(like marker, group, resource string, verbs ...string) {
		if verbs = missing(markers, like.arguments["namespace"], group, resource, verbs...); len(verbs) == 0 {
			return
		}
		if group == "" {
			group = `""`
		}
		text := fmt.Sprintf("%sgroups=%s,resources=%s,verbs=%s", last.prefix, group, resource, strings.Join(verbs, ";"))
		if namespace := like.arguments["namespace"]; namespace != nil {
			text += ",namespace=" + namespace[0]
		}
		file.Insert(last.comment.End(), "\n"+file.Indent(last.comment.Pos())+text)
		added = true
	}
	// An operator whose every rule is for one namespace gets no wider ones. It works without routes on namespaces.
	var scope marker
	if slices.ContainsFunc(markers, func(m marker) bool { return m.arguments["namespace"] == nil }) {
		grant(scope, "", "namespaces", "get", "list", "watch")
	} else {
		scope = last
	}
	grant(scope, "", "events", "create", "patch")

	for _, c := range sharded {
		if c.Placement != Sharded {
			continue
		}
		for _, kind := range a.kindsOf(c) {
			if named, ok := mentionOf(markers, kind); ok {
				grant(named.marker, named.group, named.resource, "get", "patch")
			} else {
				a.notef("No marker clearly names the kind of the controller %s. The library needs get and patch on it.", c.Name)
			}
		}
	}
	if added {
		a.notef(`Run "make manifests", for the new RBAC markers.`)
	}
}

// A mention is a marker that names a kind, with the names that it uses.
type mention struct {
	marker          marker
	group, resource string
}

// mentionOf returns the first marker that names a kind. If the resource is named in several
// groups, the one that counts has its first word in the path of the kind's package.
func mentionOf(markers []marker, kind program.Name) (_ mention, ok bool) {
	plural, singular := meta.UnsafeGuessKindToResource(schema.GroupVersionKind{Kind: kind.Type})
	var all []mention
	for _, m := range markers {
		for _, resource := range []string{plural.Resource, singular.Resource + "s", singular.Resource + "es", singular.Resource} {
			for _, group := range m.arguments["groups"] {
				if slices.Contains(m.arguments["resources"], resource) {
					all = append(all, mention{m, group, resource})
				}
			}
		}
	}
	severalGroups := func() bool {
		return slices.ContainsFunc(all, func(m mention) bool { return cmp.Or(m.group, "core") != cmp.Or(all[0].group, "core") })
	}
	if severalGroups() {
		all = slices.DeleteFunc(all, func(m mention) bool {
			word, _, _ := strings.Cut(cmp.Or(m.group, "core"), ".")
			return path.Base(path.Dir(kind.Package)) != word
		})
	}
	if len(all) == 0 || severalGroups() {
		return mention{}, false
	}
	return all[0], true
}
