package feed

import (
	"reflect"

	"github.com/klauspost/compress/s2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// A packed is an object in a store, encoded and compressed. Its name, namespace and labels stay
// unencoded, since the cache searches by those. What the cache then returns is a deep copy, and making that decodes it.
type packed struct {
	*packedGroup
	name, resourceVersion string
	content               []byte
}

// A packedGroup is what packed objects have in common. Its metadata is a namespace and labels.
type packedGroup struct {
	metav1.ObjectMeta
	packer     *packer
	dictionary *s2.Dict
}

// A message is an object of one of Kubernetes' own kinds, which have a quick encoding.
type message interface {
	client.Object
	Marshal() ([]byte, error)
	Unmarshal([]byte) error
}

func (p *packed) GetName() string                  { return p.name }
func (p *packed) GetResourceVersion() string       { return p.resourceVersion }
func (p *packed) GetObjectKind() schema.ObjectKind { return schema.EmptyObjectKind }
func (p *packed) DeepCopyObject() runtime.Object   { return p.decode() }

func (p *packed) decode() client.Object {
	// None of this can fail on what was encoded from the same type.
	object, _ := reflect.TypeAssert[message](reflect.New(p.packer.objectType.Elem()))
	encoded, _ := p.dictionary.Decode(nil, p.content)
	_ = object.Unmarshal(encoded)
	return object
}

// Unpacked returns an item of a store or of an event as it would be if nothing were packed. Like any such item, it must not be changed.
func Unpacked(item any) any {
	switch typed := item.(type) {
	case *packed:
		object, ok := typed.packer.recent.Get(typed)
		if !ok {
			object = typed.decode()
			typed.packer.recent.Add(typed, object)
		}
		return object
	case toolscache.DeletedFinalStateUnknown:
		typed.Obj = Unpacked(typed.Obj)
		return typed
	default:
		return item
	}
}

// unpacking gives a handler its events unpacked.
type unpacking struct {
	next toolscache.ResourceEventHandler
}

func (u unpacking) OnAdd(item any, initial bool) { u.next.OnAdd(Unpacked(item), initial) }
func (u unpacking) OnUpdate(old, item any)       { u.next.OnUpdate(Unpacked(old), Unpacked(item)) }
func (u unpacking) OnDelete(item any)            { u.next.OnDelete(Unpacked(item)) }
