package feed

import (
	"hash/maphash"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/klauspost/compress/s2"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Followers have no label to select by, and any controller may need any of their events. So
// a partitioned cache has all of them, and saves memory by keeping them packed.

const (
	// maxSamples is how often the dictionary may grow. Each earlier dictionary stays for as long as its objects do.
	maxSamples = 12
	maxRecent  = 64
)

// Pack has the informers of example's Go type keep their objects packed, if that is one of Kubernetes' own.
// Call it before [Feeds.Begin]. Every read of the kind through the cache must then make a copy.
func (f *Feeds) Pack(kind schema.GroupKind, example client.Object) {
	if packable(example) && !f.Packs(kind) {
		f.packers.Add(newPacker(kind, example))
	}
}

// Packs reports whether the informers of a kind keep its objects packed.
func (f *Feeds) Packs(kind schema.GroupKind) bool {
	return f.packers.Find(func(p *packer) bool { return p.kind == kind }) != nil
}

// pack returns nil for an item that is to stay as it is. transformed says that the author's Transform has had it.
func (f *Feeds) pack(item any, transformed bool) *packed {
	p := f.packers.Find(func(p *packer) bool { return reflect.TypeOf(item) == p.objectType })
	if object, ok := item.(message); ok && p != nil {
		return p.pack(object, transformed || !f.readsProtobuf)
	}
	return nil
}

// packable is false for a type that merely embeds one of Kubernetes' own, whose encoding would lose the rest.
// A Secret or a ConfigMap is mostly data, which would gain little, and should not live on in a dictionary.
func packable(example client.Object) bool {
	switch example.(type) {
	case *corev1.Secret, *corev1.ConfigMap:
		return false
	}
	_, ok := example.(message)
	return ok && strings.HasPrefix(reflect.TypeOf(example).Elem().PkgPath(), "k8s.io/api/")
}

// A packer packs the objects of one type, for the informers of all namespaces.
type packer struct {
	kind       schema.GroupKind
	objectType reflect.Type
	// recent has the objects that were packed or unpacked last, since each handler needs the same few.
	recent *lru.Cache[*packed, client.Object]

	mu sync.Mutex
	sharer
	groups table[*packedGroup]
	// dictionary is made of samples: the first object, and those that compressed badly. Those of one kind are much alike.
	dictionary *s2.Dict
	samples    [][]byte
	scratch    []byte
}

func newPacker(kind schema.GroupKind, example client.Object) *packer {
	p := &packer{kind: kind, objectType: reflect.TypeOf(example), sharer: sharer{seed: maphash.MakeSeed()}}
	p.recent, _ = lru.New[*packed, client.Object](maxRecent) // Only a size below one fails.
	p.learn(make([]byte, s2.MinDictSize))                    // No dictionary may be shorter.
	return p
}

// pack returns nil for an object that would not come back as it is. One that was decoded from protobuf always
// does. Any other must be checked, since protobuf loses empty maps, fractions of a second and the kind.
func (p *packer) pack(object message, check bool) *packed {
	encoded, err := object.Marshal()
	if err != nil {
		return nil
	}
	result := p.compress(object, encoded)
	if check && !reflect.DeepEqual(result.decode(), object) {
		return nil
	}
	p.recent.Add(result, object)
	return result
}

func (p *packer) compress(object message, encoded []byte) *packed {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.scratch = p.dictionary.Encode(p.scratch, encoded)
	if first := len(p.samples) == 1; first || (len(p.scratch) > len(encoded)/3 && len(p.samples) < maxSamples) {
		p.learn(encoded)
		p.scratch = p.dictionary.Encode(p.scratch, encoded)
	}
	return &packed{packedGroup: p.groupOf(object), name: object.GetName(), resourceVersion: object.GetResourceVersion(), content: slices.Clone(p.scratch)}
}

func (p *packer) learn(encoded []byte) {
	p.samples = append(p.samples, slices.Clone(encoded[:min(len(encoded), s2.MaxDictSize/4)]))
	p.dictionary = s2.MakeDict(slices.Concat(p.samples...), nil) // If they are too long, it keeps the latest.
}

func (p *packer) groupOf(object message) *packedGroup {
	namespace, labels := object.GetNamespace(), object.GetLabels()
	hash, _ := p.hashMap(labels)
	wanted := &packedGroup{metav1.ObjectMeta{Namespace: namespace, Labels: labels}, p, p.dictionary}
	return p.groups.share(hash+maphash.String(p.seed, namespace), wanted, func(a, b *packedGroup) bool {
		return a.dictionary == b.dictionary && a.Namespace == b.Namespace && maps.Equal(a.Labels, b.Labels)
	}, func(g *packedGroup) *packedGroup {
		g.Namespace, g.Labels = p.shareString(namespace), p.shareMap(&p.labels, labels)
		return g
	})
}

// The informer's remaining ways to its objects unpack them.

func (in *informer) AddIndexers(indexers toolscache.Indexers) error {
	unpacking := toolscache.Indexers{}
	for name, index := range indexers {
		unpacking[name] = func(item any) ([]string, error) { return index(Unpacked(item)) }
	}
	return in.SharedIndexInformer.AddIndexers(unpacking)
}

func (in *informer) AddEventHandler(h toolscache.ResourceEventHandler) (toolscache.ResourceEventHandlerRegistration, error) {
	return in.SharedIndexInformer.AddEventHandler(unpacking{h})
}

func (in *informer) AddEventHandlerWithResyncPeriod(h toolscache.ResourceEventHandler, period time.Duration) (toolscache.ResourceEventHandlerRegistration, error) {
	return in.SharedIndexInformer.AddEventHandlerWithResyncPeriod(unpacking{h}, period)
}

func (in *informer) AddEventHandlerWithOptions(h toolscache.ResourceEventHandler, options toolscache.HandlerOptions) (toolscache.ResourceEventHandlerRegistration, error) {
	return in.SharedIndexInformer.AddEventHandlerWithOptions(unpacking{h}, options)
}
