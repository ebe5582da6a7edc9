package shadow

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/internal/shadowapi"
)

// fixedCache answers every List with the same items.
type fixedCache struct {
	cache.Cache
	items []corev1.ConfigMap
}

func (c fixedCache) List(_ context.Context, list client.ObjectList, _ ...client.ListOption) error {
	list.(*corev1.ConfigMapList).Items = slices.Clone(c.items)
	return nil
}

func (fixedCache) IndexField(context.Context, client.Object, string, client.IndexerFunc) error {
	return nil
}

// A fixture is a shadow whose ConfigMaps have their owner in a label and in an indexed field.
type fixture struct {
	*testing.T
	shadow    *Shadow
	extracted int
}

func newFixture(t *testing.T, cached ...corev1.ConfigMap) *fixture {
	f := &fixture{T: t, shadow: &Shadow{}}
	f.shadow.WrapCache(fixedCache{items: cached}, cache.Options{Scheme: scheme.Scheme}, nil)
	f.must(f.shadow.reader.IndexField(t.Context(), &corev1.ConfigMap{}, "owner", func(object client.Object) []string {
		f.extracted++
		f.shadow.dryRuns.known() // An author's index may read the cache, which takes this lock.
		return []string{object.GetLabels()["owner"]}
	}))
	return f
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func configMap(namespace, name, owner string) corev1.ConfigMap {
	return corev1.ConfigMap{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"},
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{"app": "all", "owner": owner}},
	}
}

// write deletes the object if it is given no owner.
func (f *fixture) write(namespace, name, owner string) {
	w := shadowapi.Written{Object: shadowapi.Object{Kind: "ConfigMap", Namespace: namespace, Name: name}, Version: "v1"}
	if owner != "" {
		w.Content, _ = json.Marshal(configMap(namespace, name, owner))
	}
	f.must(f.shadow.dryRuns.add(f.shadow.dryRuns.known(), []shadowapi.Written{w}, 0, func(metav1.Object) {}))
}

func (f *fixture) expect(want string, options ...client.ListOption) {
	f.Helper()
	var list corev1.ConfigMapList
	f.must(f.shadow.reader.List(f.Context(), &list, options...))
	var names []string
	for _, item := range list.Items {
		names = append(names, item.Name)
	}
	if got := strings.Join(names, " "); got != want {
		f.Errorf("%v lists %q, want %q", options, got, want)
	}
}

func TestAListLooksOnlyAtTheDryRunsThatItMayReturn(t *testing.T) {
	const objects = 200
	t.Run("by field", func(t *testing.T) {
		f := newFixture(t)
		for i := range objects {
			name := fmt.Sprint("o", i)
			f.write("a", name, name)
			f.expect(name, client.InNamespace("a"), client.MatchingFields{"owner": name})
		}
		if f.extracted > 2*objects {
			t.Errorf("the index function ran %d times for %d objects", f.extracted, objects)
		}
	})
	t.Run("by label", func(t *testing.T) {
		f := newFixture(t)
		for i := range objects {
			f.write("a", fmt.Sprint("o", i), fmt.Sprint("o", i))
		}
		f.expect("o7", client.MatchingLabels{"app": "all", "owner": "o7"})
		converted := 0
		for i := range objects {
			v, _ := f.shadow.dryRuns.get(corev1.SchemeGroupVersion.WithKind("ConfigMap"), client.ObjectKey{Namespace: "a", Name: fmt.Sprint("o", i)})
			for range v.converted.Range {
				converted++
			}
		}
		if converted != 1 {
			t.Errorf("%d objects were converted to list one", converted)
		}
	})
}

func TestAListFollowsTheDryRuns(t *testing.T) {
	selector := func(text string) client.ListOption {
		parsed, err := labels.Parse(text)
		if err != nil {
			t.Fatal(err)
		}
		return client.MatchingLabelsSelector{Selector: parsed}
	}
	for _, ofX := range []client.ListOption{
		client.MatchingFields{"owner": "x"}, client.MatchingLabels{"owner": "x"}, selector("owner in (w,x)"), selector("owner!=y"),
	} {
		f := newFixture(t, configMap("a", "cached", "x"))
		f.write("b", "other", "x")
		f.write("a", "new", "x")
		f.expect("cached new other", ofX)
		f.expect("cached new", ofX, client.InNamespace("a"))
		f.expect("cached new", ofX, client.Limit(2))
		f.write("a", "cached", "y")
		f.write("b", "other", "")
		f.expect("new", ofX)
		f.expect("cached new")
		f.write("a", "new", "y")
		f.write("a", "cached", "x")
		f.write("b", "other", "x")
		f.expect("cached other", ofX)

		// A cluster-scoped kind ignores the namespace.
		f = newFixture(t)
		f.write("", "wide", "x")
		f.expect("wide", ofX, client.InNamespace("a"))
	}
}
