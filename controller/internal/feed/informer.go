package feed

import (
	"context"
	"maps"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// largePage is the page size of lists that are kept whole in memory anyway. A
// reflector asks for 500, but counts on the server to ignore that, which it does
// not for a consistent read.
const largePage = 10_000

// A phase says how far an informer's list has come.
type phase int

const (
	// noList is the phase of an informer that watches, or waits to try again.
	noList phase = iota
	// readingList has asked the API server, and has yet to change the store.
	readingList
	// storingList may have changed part of the store.
	storingList
)

// An informer is client-go's, together with the source that its reflector lists
// and watches. The source notes when each list began, and when the store shows it.
type informer struct {
	toolscache.SharedIndexInformer
	feeds *Feeds
	// server is controller-runtime's source, with the author's namespace and selectors.
	server *toolscache.ListWatch
	// group is settled when the informer starts.
	group *group

	// phase and synced are guarded by Feeds.mu.
	phase phase
	// synced is when the last list that has reached the store began.
	synced Mark

	// The rest belongs to the one list or watch that the reflector has open.

	// narrowed says that the kind followed a selector at the reflector's last list.
	narrowed bool
	// began is when the list in progress began, and zero if there is none.
	began Mark
	// sent is what the store will hold once it has worked off its queue. Only a
	// narrowed informer keeps it up between lists, to compare the next one with.
	// It is nil where it is not needed.
	sent versions
}

// versions says which version of each object a list or a store has.
type versions map[toolscache.ObjectName]version

type version struct {
	uid             types.UID
	resourceVersion string
}

// add never fails. It has the signature of a visitor of a list's items.
func (v versions) add(item runtime.Object) error {
	if object, ok := item.(client.Object); ok && v != nil {
		v[toolscache.MetaObjectToName(object)] = version{object.GetUID(), object.GetResourceVersion()}
	}
	return nil
}

func (in *informer) Run(stop <-chan struct{}) { in.RunWithContext(wait.ContextForChannel(stop)) }

func (in *informer) RunWithContext(ctx context.Context) {
	f := in.feeds
	f.update(func() { f.add(in) })
	// This cannot wait for the informer to return. That waits for its listeners, and
	// a check's listener blocks until the check has its list, or is cancelled here.
	context.AfterFunc(ctx, func() { f.update(func() { f.remove(in) }) })
	if f.await(ctx, func() bool { return f.begun }) == nil {
		in.SharedIndexInformer.RunWithContext(ctx)
	}
}

// stored returns the store's copy of an object, or nil.
func (in *informer) stored(key string) client.Object {
	item, _, _ := in.GetStore().GetByKey(key)
	object, _ := Unpacked(item).(client.Object)
	return object
}

// owesList reports whether the store lacks a list that counts. It needs mu.
func (in *informer) owesList() bool { return in.synced <= in.group.listDemanded }

// list answers the reflector's request for one page of a list.
func (in *informer) list(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	if options.ResourceVersionMatch == metav1.ResourceVersionMatchExact {
		// This is client-go's debugging check of a streamed list, and is not for the store.
		return in.server.ListWithContext(ctx, options)
	}
	if options.Continue == "" {
		in.beginReplacement(&options)
	}
	// Without a limit, the reflector may take the reply for the whole list. It does
	// so when it starts again because its pages have expired.
	if options.Limit > 0 {
		options.Limit = largePage
	}
	page, err := in.server.ListWithContext(ctx, options)
	if err != nil {
		in.endList(false)
		return nil, err
	}
	in.beginStoring()
	return page, meta.EachListItem(page, in.sent.add)
}

// beginReplacement begins a list, plain or streamed, with which the reflector
// will replace the contents of the store.
func (in *informer) beginReplacement(options *metav1.ListOptions) {
	// With any resourceVersion the server may answer from the past.
	options.ResourceVersion = ""
	in.narrowed = in.feeds.Narrowed(in.group.gvk.GroupKind())
	if in.sent = nil; in.narrowed || in.HasSynced() {
		in.sent = versions{}
	}
	in.beginList()
}

func (in *informer) beginList() {
	in.feeds.update(func() {
		in.began, in.phase = in.feeds.Mark(), readingList
		// The list may skip the very versions that a check waits for.
		in.group.cancelCheck()
	})
}

func (in *informer) beginStoring() { in.feeds.update(func() { in.phase = storingList }) }

// finishList waits until the store shows the list that it was sent. The caller
// sends no event meanwhile, so the store comes to rest at exactly that list.
func (in *informer) finishList(ctx context.Context) (err error) {
	if in.HasSynced() && in.sent != nil {
		err = in.awaitSent(ctx)
	} else if !toolscache.WaitFor(ctx, "", in.HasSyncedChecker()) {
		err = context.Cause(ctx)
	}
	in.endList(err == nil)
	return err
}

// awaitSent returns once the store has worked off its queue.
func (in *informer) awaitSent(ctx context.Context) error {
	return awaitStores(ctx, []*informer{in}, func() (versions, error) { return maps.Clone(in.sent), nil })
}

// endList ends the list in progress, if there is one.
func (in *informer) endList(stored bool) {
	if in.began == 0 {
		return
	}
	in.feeds.update(func() {
		if stored {
			in.synced = in.began
		}
		if in.phase == storingList {
			in.group.listed.Store(uint64(in.feeds.Mark()))
		}
		in.began, in.phase = 0, noList
	})
	if !in.narrowed {
		in.sent = nil
	}
}
