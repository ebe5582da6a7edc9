package filter

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func TestSelectorsRankAsInControllerRuntime(t *testing.T) {
	by := func(source string) labels.Selector { return labels.Set{"by": source}.AsSelector() }
	for want, own := range map[string]cache.ByObject{
		"own-namespace":     {Label: by("kind"), Namespaces: map[string]cache.Config{"apps": {LabelSelector: by("own-namespace")}}},
		"kind":              {Label: by("kind"), Namespaces: map[string]cache.Config{"apps": {}}},
		"default-namespace": {Label: by("kind")},
	} {
		options := cache.Options{
			DefaultLabelSelector: by("default"), DefaultNamespaces: map[string]cache.Config{"apps": {LabelSelector: by("default-namespace")}},
			ByObject: map[client.Object]cache.ByObject{&corev1.Secret{}: own},
		}
		f := For(options, scheme.Scheme, corev1.SchemeGroupVersion.WithKind("Secret"), true)
		if !f.MatchesLabels(&metav1.ObjectMeta{Namespace: "apps", Labels: map[string]string{"by": want}}) {
			t.Errorf("the selector of %s does not win", want)
		}
	}
}
