package command

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/sharding"
)

// A selection is the objects that a command line names, in kubectl's ways.
type selection struct {
	selector string
	// all stands for a selector that matches every object.
	all, allNamespaces bool
	// wholeTypes lets a TYPE without a name stand for all its objects. That is for
	// a command that writes nothing.
	wholeTypes bool

	// refs has no entry for a selector without a type.
	refs []ref
	// namespace is empty for all.
	namespace string
}

// A ref is a type as it was typed, and a name unless a selector chooses.
type ref struct {
	typed, name string
	kind        sharding.Kind
}

func (r ref) isNamespace() bool {
	return cluster.Resource(r.kind) == cluster.Resource(cluster.NamespaceKind())
}

func (s *selection) bind(cmd *cobra.Command) {
	cmd.Flags().StringVarP(&s.selector, "selector", "l", "", "Choose objects by label, as in app=billing. Without a TYPE, of every kind that the operator has.")
	cmd.Flags().BoolVar(&s.all, "all", false, "Choose every object in the namespace. Without a TYPE, of every kind that the operator has.")
	usage := "With --selector or --all, look in every namespace."
	if s.wholeTypes {
		usage = "With --selector or a TYPE alone, look in every namespace."
	}
	cmd.Flags().BoolVarP(&s.allNamespaces, "all-namespaces", "A", false, usage)
}

// parse reads "TYPE/NAME...", "TYPE NAME..." or, beside a selector or --all, "[TYPE]".
func (s *selection) parse(args []string) error {
	whole := s.wholeTypes && len(args) == 1 && !strings.Contains(args[0], "/")
	if s.selector = strings.TrimSpace(s.selector); s.selector != "" || whole || s.all {
		if s.all && s.selector != "" {
			return errors.New("give either --all or --selector, not both")
		}
		if _, err := labels.Parse(s.selector); err != nil {
			return fmt.Errorf("--selector: %w", err)
		}
		if len(args) > 1 || (len(args) == 1 && strings.Contains(args[0], "/")) {
			return errors.New("give either names, or --selector or --all, not both")
		}
		for _, types := range args {
			for typed := range strings.SplitSeq(types, ",") {
				s.refs = append(s.refs, ref{typed: typed})
			}
		}
		return nil
	}
	if s.allNamespaces && s.wholeTypes {
		return errors.New("--all-namespaces needs --selector or a TYPE alone, as in tokens,exports: a name is in one namespace")
	} else if s.allNamespaces {
		return errors.New("--all-namespaces needs --selector or --all: a name is in one namespace")
	}
	var typed string
	if len(args) > 0 && !strings.Contains(args[0], "/") {
		typed, args = args[0], args[1:]
	}
	for _, arg := range args {
		arg = strings.TrimSpace(arg) // A list of names may have come with CRLF.
		r := ref{typed: typed, name: arg}
		if typed == "" {
			r.typed, r.name, _ = strings.Cut(arg, "/")
		}
		if r.typed == "" || r.name == "" || strings.Contains(r.name, "/") {
			return fmt.Errorf("cannot read %q: write objects as TYPE/NAME or as TYPE NAME, and do not mix the two", arg)
		}
		s.refs = append(s.refs, r)
	}
	if len(s.refs) == 0 {
		return errors.New("name an object, as in token/ci")
	}
	return nil
}

// locate finds the kinds and the namespace of a selection.
func (a *app) locate(s *selection) (err error) {
	if !s.allNamespaces {
		if s.namespace, _, err = a.kube.ToRawKubeConfigLoader().Namespace(); err != nil {
			return fmt.Errorf("cannot read the kubeconfig: %w", err)
		}
	}
	for i := range s.refs {
		if s.refs[i].kind, err = a.kind(s.refs[i].typed); err != nil {
			return err
		}
	}
	if slices.ContainsFunc(s.refs, func(r ref) bool { return r.isNamespace() != s.refs[0].isNamespace() }) {
		return errors.New("name either namespaces or objects, not both")
	}
	return nil
}

func (s *selection) ofNamespaces() bool { return len(s.refs) > 0 && s.refs[0].isNamespace() }

// scopes returns what the selection covers of some kinds.
func (s *selection) scopes(kinds []sharding.Kind) (scopes []cluster.Scope) {
	if len(s.refs) == 0 {
		for _, kind := range kinds {
			// All of a namespace does not take in the objects that have none.
			if kind.Namespaced || !s.all || s.namespace == "" {
				scopes = append(scopes, cluster.Scope{Kind: kind, Namespace: s.namespace, Selector: s.selector})
			}
		}
	}
	for _, r := range s.refs {
		if _, ok := cluster.FindKind(kinds, r.kind); ok {
			scopes = append(scopes, cluster.Scope{Kind: r.kind, Namespace: s.namespace, Name: r.name, Selector: s.selector})
		}
	}
	return scopes
}

// An unknownType is the error for a type that the server does not have.
type unknownType string

func (t unknownType) Error() string {
	return fmt.Sprintf("the server has no type %q. \"kubectl api-resources\" lists those that it has", string(t))
}

// kind reads a type as kubectl does: by its plural, singular, short name or
// kind, with or without a group and a version.
func (a *app) kind(typed string) (sharding.Kind, error) {
	mapper, err := a.kube.ToRESTMapper()
	if err != nil {
		return sharding.Kind{}, err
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
		return sharding.Kind{}, unknownType(typed)
	} else if err != nil {
		return sharding.Kind{}, cluster.Failure(fmt.Sprintf("look up the type %q", typed), err)
	}
	return sharding.Kind{
		Group: gvk.Group, Version: gvk.Version, Kind: gvk.Kind,
		Resource: mapping.Resource.Resource, Namespaced: mapping.Scope.Name() == meta.RESTScopeNameNamespace,
	}, nil
}
