package cluster

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"

	"envshard.dev/envshard/internal/protocol/format"
)

// EventKind returns the kind of an Event.
func EventKind() format.Kind {
	return format.Kind{Version: "v1", Kind: "Event", Resource: "events", Namespaced: true}
}

// ChildKinds returns every kind that can be watched and can have an owner of the given kind.
func (c *Connection) ChildKinds(owner format.Kind) (kinds []format.Kind, _ error) {
	client, err := discovery.NewDiscoveryClientForConfig(c.config)
	if err != nil {
		return nil, err
	}
	groups, err := client.ServerPreferredResources()
	if discovery.IsGroupDiscoveryFailedError(err) {
		c.term.Warnf("children of some types will be missed: %v", err)
	} else if err != nil {
		return nil, Failure("list the server's types", err)
	}
	for _, group := range groups {
		version, err := schema.ParseGroupVersion(group.GroupVersion)
		if err != nil {
			return nil, err
		}
		for _, r := range group.APIResources {
			isEvent := r.Name == "events" && (version.Group == "" || version.Group == "events.k8s.io")
			if slices.Contains(r.Verbs, "list") && slices.Contains(r.Verbs, "watch") && (r.Namespaced || !owner.Namespaced) && !isEvent {
				kinds = append(kinds, format.Kind{Group: version.Group, Version: version.Version, Kind: r.Kind, Resource: r.Name, Namespaced: r.Namespaced})
			}
		}
	}
	// The core group comes first, since messages name only the first few.
	slices.SortFunc(kinds, func(a, b format.Kind) int {
		return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Resource, b.Resource))
	})
	return kinds, nil
}

// An UnknownTypeError is the error for a type that the server does not have.
type UnknownTypeError string

func (t UnknownTypeError) Error() string {
	return fmt.Sprintf("the server has no type %q. \"kubectl api-resources\" lists those that it has", string(t))
}

// Kind reads a type as kubectl does: by its plural, singular, short name or
// kind, with or without a group and a version.
func (c *Connection) Kind(typed string) (format.Kind, error) {
	mapper, err := c.mapper()
	if err != nil {
		return format.Kind{}, err
	}
	full, resource := schema.ParseResourceArg(strings.ToLower(strings.TrimSpace(typed)))
	var gvk schema.GroupVersionKind
	if full != nil {
		gvk, err = mapper.KindFor(*full)
	}
	if gvk.Empty() {
		gvk, err = mapper.KindFor(resource.WithVersion(""))
	}
	var mapping *meta.RESTMapping
	if err == nil {
		mapping, err = mapper.RESTMapping(gvk.GroupKind(), gvk.Version)
	}
	if meta.IsNoMatchError(err) || resource.Resource == "" {
		return format.Kind{}, UnknownTypeError(typed)
	} else if err != nil {
		return format.Kind{}, Failure(fmt.Sprintf("look up the type %q", typed), err)
	}
	return format.Kind{
		Group: gvk.Group, Version: gvk.Version, Kind: gvk.Kind,
		Resource: mapping.Resource.Resource, Namespaced: mapping.Scope.Name() == meta.RESTScopeNameNamespace,
	}, nil
}

// ForgetKinds has the next call of [Connection.Kind] ask the server again.
func (c *Connection) ForgetKinds() {
	if mapper, err := c.mapper(); err == nil { // That call reports an error.
		meta.MaybeResetRESTMapper(mapper)
	}
}
