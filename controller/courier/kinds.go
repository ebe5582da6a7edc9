package courier

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// A kindList has the kinds that Exports may read. It is in lower case, because
// a RESTMapper takes "secret" for "Secret".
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

func (l kindList) check(kind schema.GroupKind) error {
	kind.Kind = strings.ToLower(kind.Kind)
	switch {
	case kind == schema.GroupKind{Kind: "secret"}:
		return stalled(reasonKindNotAllowed, "a Secret is never exported")
	case !slices.Contains(l, kind):
		return stalled(reasonKindNotAllowed, "the source's kind is not in courier's --export-kinds")
	}
	return nil
}
