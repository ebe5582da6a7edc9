package feed

import (
	"bytes"
	"hash/maphash"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	toolscache "k8s.io/client-go/tools/cache"
)

// A table remembers only so many values, and only small ones, because it keeps
// them alive after their objects have gone. A large value is rarely met twice.
const tableSize, sharedBytes = 1024, 1024

// SetTransform, which controller-runtime always calls, runs the author's
// transform first. It then packs the object, or else shares its metadata.
func (in *informer) SetTransform(authors toolscache.TransformFunc) error {
	s := &sharer{seed: maphash.MakeSeed()}
	return in.SharedIndexInformer.SetTransform(func(item any) (_ any, err error) {
		// An object of a streamed list comes through twice.
		if _, done := item.(*packed); done {
			return item, nil
		}
		if before, ok := item.(metav1.Object); ok && authors != nil {
			resourceVersion := before.GetResourceVersion()
			// Its metadata may be shared by now, and the author may change it.
			if meta := metaOf(item); meta != nil {
				*meta = *meta.DeepCopy()
			}
			if item, err = authors(item); err != nil {
				return nil, err
			}
			// A store without resourceVersions could never be seen to reach a list.
			if after, ok := item.(metav1.Object); ok {
				after.SetResourceVersion(resourceVersion)
			}
		}
		if p := in.feeds.pack(item, authors != nil); p != nil {
			return p, nil
		}
		if meta := metaOf(item); meta != nil {
			s.share(meta)
		}
		return item, nil
	})
}

// metaOf returns nil for an unstructured object, which shares nothing.
func metaOf(item any) (meta *metav1.ObjectMeta) {
	if typed, ok := item.(metav1.ObjectMetaAccessor); ok {
		meta, _ = typed.GetObjectMeta().(*metav1.ObjectMeta)
	}
	return meta
}

// A sharer makes the objects of one informer point to one copy of the metadata
// that they have in common, which wins back what a claim adds to each. That is
// safe because nobody may change a cached object.
//
// It never writes to a map or slice that it is given, which may be shared
// already. It needs no lock: only the reflector's goroutine transforms objects.
type sharer struct {
	seed                maphash.Seed
	strings             table[string]
	labels, annotations table[map[string]string]
	finalizers          table[[]string]
	times               table[*metav1.Time]
	fields              table[*metav1.FieldsV1]
	managedFields       table[[]metav1.ManagedFieldsEntry]
	// entries is scratch space.
	entries []metav1.ManagedFieldsEntry
}

// A table has the values that were seen lately, by their hashes.
type table[V any] map[uint64]V

// share returns the table's equal of value. If there is none, it remembers and
// returns what keep makes of value.
func (t *table[V]) share(hash uint64, value V, equal func(a, b V) bool, keep func(V) V) V {
	if known, ok := (*t)[hash]; ok && equal(known, value) {
		return known
	}
	if *t == nil || len(*t) >= tableSize {
		*t = table[V]{} // What is common soon comes back.
	}
	value = keep(value)
	(*t)[hash] = value
	return value
}

func itself[V any](value V) V { return value }

func (s *sharer) share(meta *metav1.ObjectMeta) {
	meta.Namespace = s.shareString(meta.Namespace)
	meta.Labels, meta.Annotations = s.shareMap(&s.labels, meta.Labels), s.shareMap(&s.annotations, meta.Annotations)
	meta.Finalizers = shareSlice(s.seed, &s.finalizers, meta.Finalizers)
	if len(meta.ManagedFields) == 0 {
		return
	}
	// Once their parts are shared, equal entries have equal pointers.
	s.entries = append(s.entries[:0], meta.ManagedFields...)
	for i := range s.entries {
		e := &s.entries[i]
		for _, text := range [...]*string{&e.Manager, (*string)(&e.Operation), &e.APIVersion, &e.FieldsType, &e.Subresource} {
			*text = s.shareString(*text)
		}
		if e.Time != nil {
			e.Time = s.times.share(uint64(e.Time.Unix()), e.Time, (*metav1.Time).Equal, itself) //nolint:gosec // It is only a hash.
		}
		if e.FieldsV1 != nil && len(e.FieldsV1.GetRawBytes()) <= sharedBytes {
			e.FieldsV1 = s.fields.share(maphash.Bytes(s.seed, e.FieldsV1.GetRawBytes()), e.FieldsV1, sameFields, itself)
		}
	}
	meta.ManagedFields = shareSlice(s.seed, &s.managedFields, s.entries)
}

func sameFields(a, b *metav1.FieldsV1) bool { return bytes.Equal(a.GetRawBytes(), b.GetRawBytes()) }

func (s *sharer) shareString(text string) string {
	if text == "" || len(text) > sharedBytes {
		return text
	}
	return s.strings.share(maphash.String(s.seed, text), text, func(a, b string) bool { return a == b }, itself)
}

func (s *sharer) hashMap(m map[string]string) (hash uint64, size int) {
	for key, value := range m {
		// A sum does not depend on the order of the keys.
		hash, size = hash+maphash.Comparable(s.seed, [2]string{key, value}), size+len(key)+len(value)
	}
	return hash, size
}

func (s *sharer) shareMap(t *table[map[string]string], m map[string]string) map[string]string {
	hash, size := s.hashMap(m)
	if size == 0 || size > sharedBytes {
		return m
	}
	return t.share(hash, m, maps.Equal, func(m map[string]string) map[string]string {
		// A map that is one of a kind still has keys and values in common with others.
		kept := make(map[string]string, len(m))
		for key, value := range m {
			kept[s.shareString(key)] = s.shareString(value)
		}
		return kept
	})
}

func shareSlice[E comparable](seed maphash.Seed, t *table[[]E], items []E) []E {
	if len(items) == 0 {
		return items
	}
	var hash uint64
	for _, item := range items {
		hash = hash*31 + maphash.Comparable(seed, item)
	}
	// Without spare capacity, an append to one object's slice cannot reach another's.
	return t.share(hash, items, slices.Equal, func(items []E) []E { return slices.Clip(slices.Clone(items)) })
}
