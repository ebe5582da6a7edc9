package marks

import (
	"maps"
	"math"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// A listener gives one of the author's handlers its events, without their marks.
// A change of the marks alone is no event.
type listener struct {
	guard *Guard
	// mu keeps a withheld event from reaching the handler beside another.
	mu   sync.Mutex
	next handler
}

func (l *listener) OnAdd(item any, initial bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.next.OnAdd(l.guard.hiddenItem(item), initial)
}

func (l *listener) OnUpdate(oldItem, item any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	before, _ := oldItem.(client.Object)
	if now, ok := item.(client.Object); ok && before != nil {
		key := client.ObjectKeyFromObject(now)
		if l.guard.onlyMarksDiffer(before, now) && l.guard.withheld.put(key, l, event{before.GetResourceVersion(), now}) {
			return
		}
		l.guard.withheld.take(key, l)
	}
	l.next.OnUpdate(l.guard.hiddenItem(oldItem), l.guard.hiddenItem(item))
}

func (l *listener) OnDelete(item any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if name, err := toolscache.DeletionHandlingObjectToName(item); err == nil {
		l.guard.withheld.take(name.AsNamespacedName(), l)
	}
	l.next.OnDelete(l.guard.hiddenItem(item))
}

// deliver gives the handler the event that was withheld for an object, unless a later one has come.
func (l *listener) deliver(key types.NamespacedName) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if e, ok := l.guard.withheld.take(key, l); ok {
		now := l.guard.Hidden(e.object)
		before := shallowCopy(now)
		before.SetResourceVersion(e.versionBefore)
		l.next.OnUpdate(before, now)
	}
}

func (g *Guard) onlyMarksDiffer(a, b client.Object) bool {
	// Most events change no label or annotation at all.
	if maps.Equal(a.GetAnnotations(), b.GetAnnotations()) && maps.Equal(a.GetLabels(), b.GetLabels()) {
		return false
	}
	bare := func(object client.Object) client.Object {
		object = shallowCopy(object)
		g.Hide(object)
		object.SetResourceVersion("")
		object.SetManagedFields(nil)
		return object
	}
	return equality.Semantic.DeepEqual(bare(a), bare(b))
}

const (
	// maxWithheld is for how many objects an event or a conflict is remembered beyond conflictMemory.
	maxWithheld = 512
	// conflictMemory is how long a cache may take to show the write that caused a conflict.
	conflictMemory = time.Minute
)

// withheld has the latest events that changed only marks. Such a change still makes the
// author's update of an older copy conflict. Many reconcilers take a conflict for success,
// because the write that caused it is going to bring an event. So then it does.
type withheld struct {
	mu      sync.Mutex
	objects *simplelru.LRU[types.NamespacedName, *withheldFor]
	// trimming says that a call of trim is due.
	trimming bool
}

// withheldFor is for one name, of whatever kind: an event too many does no harm.
type withheldFor struct {
	usedAt, conflictedAt time.Time
	events               map[*listener]event
}

type event struct {
	versionBefore string
	object        client.Object
}

func newWithheld() *withheld {
	objects, _ := simplelru.NewLRU[types.NamespacedName, *withheldFor](math.MaxInt, nil) // Only a size below one fails.
	return &withheld{objects: objects}
}

// of needs the lock.
func (w *withheld) of(key types.NamespacedName) *withheldFor {
	found, ok := w.objects.Get(key)
	if !ok {
		found = &withheldFor{events: map[*listener]event{}}
		w.objects.Add(key, found)
	}
	found.usedAt = time.Now()
	w.trimLater()
	return found
}

// trimLater needs the lock.
func (w *withheld) trimLater() {
	if !w.trimming && w.objects.Len() > maxWithheld {
		w.trimming = true
		time.AfterFunc(conflictMemory, w.trim)
	}
}

// trim forgets what a burst of events has left, as at the first start, which claims every object.
func (w *withheld) trim() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for ; w.objects.Len() > maxWithheld; w.objects.RemoveOldest() {
		if _, oldest, _ := w.objects.GetOldest(); time.Since(oldest.usedAt) < conflictMemory {
			break
		}
	}
	w.trimming = false
	w.trimLater()
}

// put withholds an event, unless its object has just had a conflict. It reports whether it did.
func (w *withheld) put(key types.NamespacedName, l *listener, e event) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	found := w.of(key)
	if time.Since(found.conflictedAt) < conflictMemory {
		return false
	}
	found.events[l] = e
	return true
}

func (w *withheld) take(key types.NamespacedName, l *listener) (e event, ok bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if found, known := w.objects.Peek(key); known {
		e, ok = found.events[l]
		delete(found.events, l)
	}
	return e, ok
}

func (w *withheld) conflicted(namespace, name string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	key := types.NamespacedName{Namespace: namespace, Name: name}
	found := w.of(key)
	found.conflictedAt = time.Now()
	for l := range found.events {
		go l.deliver(key) // The write may have come from that very handler.
	}
}
