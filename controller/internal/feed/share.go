package feed

import (
	"fmt"
	"maps"

	lru "github.com/hashicorp/golang-lru/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	toolscache "k8s.io/client-go/tools/cache"
)

// Only so many values are remembered, and only small ones: a large one is
// rarely met twice.
const sharedValues, sharedBytes = 1024, 512

// A sharing informer keeps one copy of the metadata that its objects have in
// common, which wins back most of what a claim adds to each. That is safe
// because nobody may change a cached object.
type sharing struct {
	toolscache.SharedIndexInformer
	maps   *lru.Cache[string, map[string]string]
	fields *lru.Cache[string, *metav1.FieldsV1]
}

func newSharing(informer toolscache.SharedIndexInformer) *sharing {
	s := &sharing{SharedIndexInformer: informer}
	// They fail only on a size below 1.
	s.maps, _ = lru.New[string, map[string]string](sharedValues)
	s.fields, _ = lru.New[string, *metav1.FieldsV1](sharedValues)
	return s
}

// SetTransform, which controller-runtime always calls, runs the author's first.
func (s *sharing) SetTransform(authors toolscache.TransformFunc) error {
	return s.SharedIndexInformer.SetTransform(func(item any) (_ any, err error) {
		if authors != nil {
			// An object of a streamed list comes through twice.
			unshare(metaOf(item))
			if item, err = authors(item); err != nil {
				return nil, err
			}
		}
		s.share(metaOf(item))
		return item, nil
	})
}

// metaOf returns a throwaway for an unstructured object, which shares nothing.
func metaOf(item any) *metav1.ObjectMeta {
	if typed, ok := item.(metav1.ObjectMetaAccessor); ok {
		if meta, ok := typed.GetObjectMeta().(*metav1.ObjectMeta); ok {
			return meta
		}
	}
	return &metav1.ObjectMeta{}
}

func (s *sharing) share(meta *metav1.ObjectMeta) {
	meta.Labels, meta.Annotations = s.shareMap(meta.Labels), s.shareMap(meta.Annotations)
	for i := range meta.ManagedFields {
		if fields := meta.ManagedFields[i].FieldsV1; fields != nil && fields.GetRawReader().Size() <= sharedBytes {
			meta.ManagedFields[i].FieldsV1 = first(s.fields, fields.GetRawString(), fields)
		}
	}
}

func (s *sharing) shareMap(m map[string]string) map[string]string {
	size := 0
	for key, value := range m {
		size += len(key) + len(value)
	}
	if size == 0 || size > sharedBytes {
		return m
	}
	return first(s.maps, fmt.Sprintf("%q", m), m) // fmt sorts the keys.
}

// first returns the first value that was seen under a key.
func first[V any](seen *lru.Cache[string, V], key string, value V) V {
	if known, ok := seen.Get(key); ok {
		return known
	}
	seen.Add(key, value)
	return value
}

func unshare(meta *metav1.ObjectMeta) {
	meta.Labels, meta.Annotations = maps.Clone(meta.Labels), maps.Clone(meta.Annotations)
	for i := range meta.ManagedFields {
		meta.ManagedFields[i].FieldsV1 = meta.ManagedFields[i].FieldsV1.DeepCopy()
	}
}
