package lent

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/controller/internal/filter"
	"envshard.dev/envshard/internal/launch"
)

func TestNarrowingKeepsTheAuthorsFiltersAndWidensNothing(t *testing.T) {
	t.Setenv(launch.LentToVariable, "laptop")
	t.Setenv(launch.NamespacesVariable, " Team-A, team-b")
	type namespaces = map[string]cache.Config
	secrets := func(by cache.ByObject) map[client.Object]cache.ByObject {
		return map[client.Object]cache.ByObject{&corev1.Secret{}: by}
	}
	ours := labels.SelectorFromSet(labels.Set{"app": "ours"})
	for name, c := range map[string]struct {
		options cache.Options
		// want has the namespaces, and for team-a the field selector and whether an unlabelled Secret gets in.
		want string
	}{
		"everything":          {cache.Options{}, `[team-a team-b] "" true`},
		"some namespaces":     {cache.Options{DefaultNamespaces: namespaces{"team-a": {LabelSelector: ours}, "other": {}}}, `[team-a] "" false`},
		"only others":         {cache.Options{DefaultNamespaces: namespaces{"other": {}}}, `[team-a] "metadata.namespace!=team-a" true`},
		"a kind's label":      {cache.Options{ByObject: secrets(cache.ByObject{Label: ours})}, `[team-a team-b] "" false`},
		"a kind's namespaces": {cache.Options{ByObject: secrets(cache.ByObject{Namespaces: namespaces{"team-b": {}}})}, `[team-b] "" false`},
		"a kind everywhere": {
			cache.Options{DefaultNamespaces: namespaces{"other": {}}, ByObject: secrets(cache.ByObject{Namespaces: namespaces{cache.AllNamespaces: {}}})},
			`[team-a team-b] "" true`,
		},
	} {
		Narrow(&c.options)
		f := filter.For(c.options, scheme.Scheme, corev1.SchemeGroupVersion.WithKind("Secret"), true)
		secret := &corev1.Secret{}
		secret.Namespace = "team-a"
		if got := fmt.Sprintf("%v %q %t", f.Namespaces(), f.Fields("team-a"), f.MatchesLabels(secret)); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}

	t.Setenv(launch.LentToVariable, "")
	var production cache.Options
	if Narrow(&production); production.DefaultNamespaces != nil {
		t.Errorf("a process that borrows nothing got the namespaces %v", production.DefaultNamespaces)
	}
}
