package feed

import (
	"hash/maphash"
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	toolscache "k8s.io/client-go/tools/cache"
)

type transforming struct {
	toolscache.SharedIndexInformer
	transform toolscache.TransformFunc
}

func (i *transforming) SetTransform(transform toolscache.TransformFunc) error {
	i.transform = transform
	return nil
}

func TestEqualLabelsAreKeptOnceAndAnAuthorsTransformChangesOnlyItsOwn(t *testing.T) {
	inner, mark := &transforming{}, false
	_ = (&informer{SharedIndexInformer: inner, feeds: &Feeds{}}).SetTransform(func(item any) (any, error) {
		if mark {
			item.(*corev1.Secret).Labels["marked"] = "yes"
		}
		return item, nil
	})
	cache := func(labels map[string]string) *corev1.Secret {
		item, err := inner.transform(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Labels: labels}})
		if err != nil {
			t.Fatal(err)
		}
		return item.(*corev1.Secret)
	}
	same := func(a, b *corev1.Secret) bool {
		return reflect.ValueOf(a.Labels).Pointer() == reflect.ValueOf(b.Labels).Pointer()
	}
	a, b := cache(map[string]string{"k": "v", "l": "w"}), cache(map[string]string{"l": "w", "k": "v"})
	if lookalike := cache(map[string]string{"k": "v l:w"}); !same(a, b) || same(a, lookalike) {
		t.Errorf("equal labels are shared: %t; others are: %t", same(a, b), same(a, lookalike))
	}
	mark = true
	if again := cache(b.Labels); len(again.Labels) != 3 || len(a.Labels) != 2 {
		t.Errorf("the transformed object has %v, and the other %v", again.Labels, a.Labels)
	}
}

func TestSharingKeepsEveryValue(t *testing.T) {
	metadata := func(manager, fields string, second int64) *metav1.ObjectMeta {
		return &metav1.ObjectMeta{Namespace: "ns", Finalizers: []string{manager}, ManagedFields: []metav1.ManagedFieldsEntry{
			{Manager: manager, Time: new(metav1.Unix(second, 0)), FieldsV1: metav1.NewFieldsV1(fields)},
		}}
	}
	s := &sharer{seed: maphash.MakeSeed()}
	all := []*metav1.ObjectMeta{
		metadata("a", "{}", 1), metadata("a", "{}", 1), metadata("b", "{}", 1), metadata("a", `{"f:data":{}}`, 1), metadata("a", "{}", 2),
	}
	var want []*metav1.ObjectMeta
	for _, meta := range all {
		want = append(want, meta.DeepCopy())
		s.share(meta)
	}
	if !reflect.DeepEqual(all, want) {
		t.Errorf("got %v, want %v", all, want)
	}
	if &all[0].ManagedFields[0] != &all[1].ManagedFields[0] || &all[0].Finalizers[0] != &all[1].Finalizers[0] {
		t.Error("equal metadata is kept twice")
	}
}
