package feed

import (
	"hash/maphash"
	"maps"
	"reflect"
	"slices"
	"strings"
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
	// maxSamples is how often the dictionary may grow. Each older one stays for as long as its objects do.
	maxSamples = 12
	maxRecent  = 64
)

// Pack has the informers of a kind keep their objects packed, if they are of one of Kubernetes' own
// Go types. Call it before [Feeds.Begin]. Every read of the kind through the cache must then make a copy.
func (f *Feeds) Pack(kind schema.GroupKind) { f.packedKinds.Add(kind) }

// Packs reports whether [Feeds.Pack] was called for a kind.
func (f *Feeds) Packs(kind schema.GroupKind) bool { return slices.Contains(f.packedKinds.All(), kind) }

// A packer packs the objects of one informer. Like its [sharer], it needs no lock.
type packer struct {
	*sharer
	groups table[*packedGroup]
	recent *lru.Cache[*packed, client.Object]
	// dictionary is made of samples: objects that compressed badly without it. Those of one kind are much alike.
	dictionary *s2.Dict
	samples    [][]byte
	scratch    []byte
}

// packable is false for a type that merely embeds one of Kubernetes' own, whose encoding would lose the rest.
// A Secret or a ConfigMap is mostly data, which would gain little, and should not live on in a dictionary.
func packable(item any) (message, bool) {
	switch item.(type) {
	case *corev1.Secret, *corev1.ConfigMap:
		return nil, false
	}
	object, ok := item.(message)
	// The encoding also leaves out the kind, which only a Transform would have set.
	return object, ok && strings.HasPrefix(reflect.TypeOf(item).Elem().PkgPath(), "k8s.io/api/") && object.GetObjectKind().GroupVersionKind().Empty()
}

func (p *packer) pack(object message) (*packed, error) {
	encoded, err := object.Marshal()
	if err != nil {
		return nil, err
	}
	if p.recent == nil {
		p.recent, _ = lru.New[*packed, client.Object](maxRecent) // Only a size below one fails.
		p.learn(encoded)
	}
	p.scratch = p.dictionary.Encode(p.scratch, encoded)
	if len(p.scratch) > len(encoded)/2 && len(p.samples) < maxSamples {
		p.learn(encoded)
		p.scratch = p.dictionary.Encode(p.scratch, encoded)
	}
	result := &packed{packedGroup: p.groupOf(object), name: object.GetName(), resourceVersion: object.GetResourceVersion(), content: slices.Clone(p.scratch)}
	p.recent.Add(result, object)
	return result, nil
}

func (p *packer) learn(encoded []byte) {
	p.samples = append(p.samples, encoded[:min(len(encoded), s2.MaxDictSize/4)])
	// It keeps the end of what is too long, and refuses what is too short.
	p.dictionary = s2.MakeDict(slices.Concat(make([]byte, s2.MinDictSize), slices.Concat(p.samples...)), nil)
}

func (p *packer) groupOf(object message) *packedGroup {
	namespace, labels := object.GetNamespace(), object.GetLabels()
	hash, _ := p.hashMap(labels)
	wanted := &packedGroup{metav1.ObjectMeta{Namespace: namespace, Labels: labels}, reflect.TypeOf(object).Elem(), p.dictionary, p.recent}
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
