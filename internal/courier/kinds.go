package courier

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
)

// A kindList has the kinds that Exports may read, each by its name or its plural.
// It is in lower case, because a RESTMapper takes "secret" for "Secret".
type kindList []schema.GroupKind

func parseKinds(names []string) (kindList, error) {
	form := regexp.MustCompile(`^[a-z][-a-z0-9]*(\.[-a-z0-9]+)*$`)
	var kinds kindList
	for _, name := range names {
		switch lower := strings.ToLower(strings.TrimSpace(name)); {
		case lower == "":
		case !form.MatchString(lower):
			return nil, fmt.Errorf("cannot use %q in --export-kinds: write Kind or Kind.group, as in Service,Deployment.apps", name)
		case lower == "secret" || lower == "secrets":
			return nil, fmt.Errorf("cannot use %q in --export-kinds: a Secret is never copied into a ConfigMap. Remove it", name)
		default:
			kinds = append(kinds, schema.ParseGroupKind(lower))
		}
	}
	return kinds, nil
}

// checkServed refuses a name that can never match. A custom resource may be installed later.
func (l kindList) checkServed(mapper meta.RESTMapper) error {
	versioned := regexp.MustCompile(`^v\d+((alpha|beta)\d+)?\.`)
	for _, kind := range l {
		if strings.Contains(kind.Group, ".") && !scheme.Scheme.IsGroupRegistered(kind.Group) && !versioned.MatchString(kind.Group) {
			continue
		}
		found, err := mapper.KindsFor(schema.GroupVersionResource{Group: kind.Group, Resource: kind.Kind})
		if err != nil && !meta.IsNoMatchError(err) {
			return fmt.Errorf("cannot look up %q of --export-kinds: %w", kind.String(), err)
		}
		if !slices.ContainsFunc(found, func(gvk schema.GroupVersionKind) bool { return gvk.Group == kind.Group }) {
			return fmt.Errorf("cannot use %q in --export-kinds: the cluster has no such kind. Write Kind or Kind.group, as in Service,Deployment.apps", kind.String())
		}
	}
	return nil
}

func (l kindList) check(mapper meta.RESTMapper, kind schema.GroupVersionKind) error {
	listed := func(name string) bool {
		return slices.Contains(l, schema.GroupKind{Group: kind.Group, Kind: strings.ToLower(name)})
	}
	if kind.Group == "" && strings.EqualFold(kind.Kind, "secret") {
		return stalled(reasonKindNotAllowed, "a Secret is never exported")
	}
	if listed(kind.Kind) {
		return nil
	}
	// Only a listed group is looked up, since each lookup of an unknown one asks the API server.
	if slices.ContainsFunc(l, func(k schema.GroupKind) bool { return k.Group == kind.Group }) {
		if mapping, err := mapper.RESTMapping(kind.GroupKind(), kind.Version); err == nil && listed(mapping.Resource.Resource) {
			return nil
		} else if err != nil && !meta.IsNoMatchError(err) {
			return err
		}
	}
	return stalled(reasonKindNotAllowed, "the source's kind is not in courier's --export-kinds")
}
