// Package lent limits the cache of a build that "envshard borrow" or "envshard diff" has
// started to the namespaces of its objects. Its user then needs no permission in any other.
package lent

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"envshard.dev/envshard/controller/internal/filter"
	"envshard.dev/envshard/internal/launch"
	"envshard.dev/envshard/internal/shadowapi"
)

// A Limit is the namespaces that a cache is limited to. The zero value is no limit.
type Limit struct {
	namespaces []string
	// wanted are the cache's options as the author gave them.
	wanted cache.Options
}

// Narrow changes the options of a cache, if this process is to have a limit. It
// never widens them. In a process that neither command has started, it does nothing.
func Narrow(options *cache.Options) Limit {
	namespaces := strings.Fields(strings.ReplaceAll(strings.ToLower(os.Getenv(launch.NamespacesVariable)), ",", " "))
	if len(namespaces) == 0 || os.Getenv(launch.LentToVariable)+os.Getenv(shadowapi.Variable) == "" {
		return Limit{}
	}
	l := Limit{namespaces, *options}
	options.DefaultNamespaces, options.ByObject = l.narrow(options.DefaultNamespaces), maps.Clone(options.ByObject)
	for object, by := range options.ByObject {
		// A kind without a map of its own takes the default one, and may be cluster-scoped.
		if by.Namespaces != nil {
			by.Namespaces = l.narrow(l.withSelectors(by))
			options.ByObject[object] = by
		}
	}
	return l
}

// withSelectors returns a kind's namespaces with their selectors spelled out, in controller-runtime's
// order of defaults. They would otherwise be taken from the default namespaces, which are narrowed too.
func (l Limit) withSelectors(by cache.ByObject) map[string]cache.Config {
	configs := maps.Clone(by.Namespaces)
	if len(configs) == 0 {
		configs[cache.AllNamespaces] = cache.Config{}
	}
	for namespace, c := range configs {
		inherited := l.wanted.DefaultNamespaces[namespace]
		c.LabelSelector = cmp.Or(c.LabelSelector, by.Label, inherited.LabelSelector, l.wanted.DefaultLabelSelector, labels.Everything())
		c.FieldSelector = cmp.Or(c.FieldSelector, by.Field, inherited.FieldSelector, l.wanted.DefaultFieldSelector, fields.Everything())
		configs[namespace] = c
	}
	return configs
}

func (l Limit) narrow(wanted map[string]cache.Config) map[string]cache.Config {
	narrowed := map[string]cache.Config{}
	others, wantsOthers := wanted[cache.AllNamespaces]
	for _, namespace := range l.namespaces {
		if config, named := wanted[namespace]; named {
			narrowed[namespace] = config
		} else if wantsOthers || len(wanted) == 0 {
			narrowed[namespace] = others
		}
	}
	if len(narrowed) == 0 {
		// An empty map would stand for every namespace. This one selects nothing.
		narrowed[l.namespaces[0]] = cache.Config{FieldSelector: fields.OneTermNotEqualSelector("metadata.namespace", l.namespaces[0])}
	}
	return narrowed
}

// Guard returns a cache in which a read of what the limit has cut off is an error. Otherwise a
// reconciler would take those objects not to exist. options are those that the cache was made with.
//
// isHandler, which may be nil, recognises the context of an event handler. That may list
// all namespaces, since it looks for objects to reconcile, and those are all within the limit.
func (l Limit) Guard(c cache.Cache, options cache.Options, isHandler func(context.Context) bool) cache.Cache {
	if l.namespaces == nil {
		return c
	}
	return &guarded{Cache: c, limit: l, scheme: options.Scheme, mapper: options.Mapper, isHandler: isHandler}
}

type guarded struct {
	cache.Cache
	limit     Limit
	scheme    *runtime.Scheme
	mapper    meta.RESTMapper
	isHandler func(context.Context) bool
}

func (g *guarded) Get(ctx context.Context, key client.ObjectKey, object client.Object, options ...client.GetOption) error {
	if key.Namespace != "" {
		if err := g.check(object, key.Namespace); err != nil {
			return err
		}
	}
	return g.Cache.Get(ctx, key, object, options...)
}

func (g *guarded) List(ctx context.Context, list client.ObjectList, options ...client.ListOption) error {
	if namespace := (&client.ListOptions{}).ApplyOptions(options).Namespace; namespace != "" || g.isHandler == nil || !g.isHandler(ctx) {
		if err := g.check(list, namespace); err != nil {
			return err
		}
	}
	return g.Cache.List(ctx, list, options...)
}

// check takes "" for all namespaces.
func (g *guarded) check(into runtime.Object, namespace string) error {
	within := func(namespace string) bool { return slices.Contains(g.limit.namespaces, namespace) }
	if within(namespace) {
		return nil
	}
	kind, err := apiutil.GVKForObject(into, g.scheme)
	if err != nil {
		return err
	}
	if meta.IsListType(into) {
		kind.Kind = strings.TrimSuffix(kind.Kind, "List")
	}
	if namespaced, err := apiutil.IsGVKNamespaced(kind, g.mapper); err != nil || !namespaced {
		return err
	}
	missing := []string{namespace}
	if namespace == "" {
		missing = slices.DeleteFunc(filter.For(g.limit.wanted, g.scheme, kind, true).Namespaces(), within)
	}
	if len(missing) == 0 {
		return nil
	}
	where, more := "the namespace "+strings.Join(missing, ", "), strings.Join(missing, ",")
	if more == cache.AllNamespaces {
		where, more = "all namespaces", "'*'"
	}
	return fmt.Errorf(`cannot read %s in %s: under "envshard borrow" and "envshard diff" the cache has only the objects' namespaces (%s=%s). Add --also-read %s before the --`,
		kind.Kind, where, launch.NamespacesVariable, strings.Join(g.limit.namespaces, ","), more)
}
