package target

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/internal/protocol/format"
)

// A Selection is the objects that a command line names, in kubectl's ways.
type Selection struct {
	Selector string
	// All stands for a selector that matches every object.
	All, AllNamespaces bool
	// WholeTypes lets a TYPE without a name stand for all its objects. That is for
	// a command that writes nothing.
	WholeTypes bool

	// Refs has no entry for a selector without a type.
	Refs []Ref
	// Namespace is empty for all. [Finder.Locate] sets it, and the kinds of the Refs.
	Namespace string
}

// A Ref is a type as it was typed, and a name unless a selector chooses.
type Ref struct {
	Type, Name string
	Kind       format.Kind
}

func (r Ref) IsNamespace() bool {
	return cluster.Resource(r.Kind) == cluster.Resource(cluster.NamespaceKind())
}

// Parse reads "TYPE/NAME...", "TYPE NAME..." or, beside a selector or --all, "[TYPE]".
func (s *Selection) Parse(args []string) error {
	whole := s.WholeTypes && len(args) == 1 && !strings.Contains(args[0], "/")
	if s.Selector = strings.TrimSpace(s.Selector); s.Selector != "" || whole || s.All {
		if s.All && s.Selector != "" {
			return errors.New("give either --all or --selector, not both")
		}
		if _, err := labels.Parse(s.Selector); err != nil {
			return fmt.Errorf("--selector: %w", err)
		}
		if len(args) > 1 || (len(args) == 1 && strings.Contains(args[0], "/")) {
			return errors.New("give either names, or --selector or --all, not both")
		}
		for _, types := range args {
			for typed := range strings.SplitSeq(types, ",") {
				s.Refs = append(s.Refs, Ref{Type: typed})
			}
		}
		return nil
	}
	if s.AllNamespaces && s.WholeTypes {
		return errors.New("--all-namespaces needs --selector or a TYPE alone, as in tokens,exports: a name is in one namespace")
	} else if s.AllNamespaces {
		return errors.New("--all-namespaces needs --selector or --all: a name is in one namespace")
	}
	var typed string
	if len(args) > 0 && !strings.Contains(args[0], "/") {
		typed, args = args[0], args[1:]
	}
	for _, arg := range args {
		arg = strings.TrimSpace(arg) // A list of names may have come with CRLF.
		r := Ref{Type: typed, Name: arg}
		if typed == "" {
			r.Type, r.Name, _ = strings.Cut(arg, "/")
		}
		if r.Type == "" || r.Name == "" || strings.Contains(r.Name, "/") {
			return fmt.Errorf("cannot read %q: write objects as TYPE/NAME or as TYPE NAME, and do not mix the two", arg)
		}
		s.Refs = append(s.Refs, r)
	}
	if len(s.Refs) == 0 {
		return errors.New("name an object, as in token/ci")
	}
	return nil
}

// Locate finds the kinds and the namespace of a selection.
func (f Finder) Locate(s *Selection) (err error) {
	if !s.AllNamespaces {
		if s.Namespace, _, err = f.Kubeconfig.Namespace(); err != nil {
			return fmt.Errorf("cannot read the kubeconfig: %w", err)
		}
	}
	for i := range s.Refs {
		if s.Refs[i].Kind, err = f.Connection.Kind(s.Refs[i].Type); err != nil {
			return err
		}
	}
	if slices.ContainsFunc(s.Refs, func(r Ref) bool { return r.IsNamespace() != s.Refs[0].IsNamespace() }) {
		return errors.New("name either namespaces or objects, not both")
	}
	return nil
}

// OfOne reports whether it names one object.
func (s *Selection) OfOne() bool { return len(s.Refs) == 1 && s.Refs[0].Name != "" }

func (s *Selection) OfNamespaces() bool { return len(s.Refs) > 0 && s.Refs[0].IsNamespace() }

// Scopes returns what the selection covers of some kinds.
func (s *Selection) Scopes(kinds []format.Kind) (scopes []cluster.Scope) {
	if len(s.Refs) == 0 {
		for _, kind := range kinds {
			// All of a namespace does not take in the objects that have none.
			if kind.Namespaced || !s.All || s.Namespace == "" {
				scopes = append(scopes, cluster.Scope{Kind: kind, Namespace: s.Namespace, Selector: s.Selector})
			}
		}
	}
	for _, r := range s.Refs {
		if _, ok := cluster.FindKind(kinds, r.Kind); ok {
			scopes = append(scopes, cluster.Scope{Kind: r.Kind, Namespace: s.Namespace, Name: r.Name, Selector: s.Selector})
		}
	}
	return scopes
}
