package feed

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/scheme"
	toolscache "k8s.io/client-go/tools/cache"
)

var secrets = schema.GroupKind{Kind: "Secret"}

// A rig is one running informer, each of whose lists waits for an answer. These
// tests are about order; test/ownership has those about the server.
type rig struct {
	*Feeds
	t       *testing.T
	answers chan []corev1.Secret
	// store is what the feed takes for the informer's. Only the test fills it.
	store toolscache.Store
	// events go to whichever watch is open.
	events chan watch.Event
	stop   func()
}

type withStore struct {
	toolscache.SharedIndexInformer
	store toolscache.Store
}

func (w withStore) GetStore() toolscache.Store { return w.store }

func newRig(t *testing.T, selector string) *rig {
	ctx, stop := context.WithCancel(t.Context())
	r := &rig{Feeds: &Feeds{Partitioned: true}, t: t, answers: make(chan []corev1.Secret), events: make(chan watch.Event), stop: stop}
	r.store = toolscache.NewStore(toolscache.MetaNamespaceKeyFunc)
	newInformer := r.Informers(scheme.Scheme, func(source toolscache.ListerWatcher, example runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
		return withStore{toolscache.NewSharedIndexInformer(source, example, resync, indexers), r.store}
	})
	informer := newInformer(&toolscache.ListWatch{
		ListWithContextFunc: func(context.Context, metav1.ListOptions) (runtime.Object, error) {
			list := &corev1.SecretList{ListMeta: metav1.ListMeta{ResourceVersion: "1"}}
			select {
			case list.Items = <-r.answers:
			case <-ctx.Done():
			}
			return list, ctx.Err()
		},
		WatchFuncWithContext: func(context.Context, metav1.ListOptions) (watch.Interface, error) {
			return watch.NewProxyWatcher(r.events), nil
		},
	}, &corev1.Secret{}, 0, nil)
	r.Narrow(secrets, selector)
	go informer.RunWithContext(ctx)
	synctest.Wait()
	return r
}

func (r *rig) answer(items ...corev1.Secret) { r.answers <- items }

func (r *rig) expectWait(when string, want bool) {
	r.t.Helper()
	synctest.Wait()
	impatient, cancel := context.WithCancel(r.t.Context())
	cancel()
	if waits := r.Await(impatient, secrets) != nil; waits != want {
		r.t.Errorf("%s, Await waits: %t", when, waits)
	}
}

func TestAwaitCoversAnInformerThatIsStillInItsFirstList(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, "a")
		r.expectWait("during a list that its own readers wait for", false)
		r.Narrow(secrets, "b")
		r.expectWait("during the list for the old selector", true)
		r.answer()
		r.expectWait("during the list for the new one", true)
		r.answer()
		r.expectWait("after both", false)
	})
}

func TestAwaitCoversASelectorThatComesBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, "a")
		r.answer()
		r.expectWait("at first", false)
		r.Narrow(secrets, "b")
		synctest.Wait()
		r.Narrow(secrets, "a")
		r.expectWait("while the objects of a are being withdrawn", true)
		r.answer()
		r.answer()
		r.expectWait("once they are back", false)
	})
}

func TestAwaitLastsUntilTheStoreShowsAList(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, "none")
		r.answer()
		secret := corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "a", ResourceVersion: "1"}}
		catchUp := func(what string, change func(any) error) {
			r.expectWait("while "+what+" is in the informer's queue", true)
			if err := errors.Join(change(&secret), r.Await(t.Context(), secrets)); err != nil {
				t.Error(err)
			}
		}
		r.Narrow(secrets, "a")
		r.answer(secret)
		catchUp("an addition", r.store.Add)
		r.Narrow(secrets, "none")
		r.answer()
		catchUp("a withdrawal", r.store.Delete)

		r.events <- watch.Event{Type: watch.Error, Object: &apierrors.NewResourceExpired("too old").ErrStatus}
		synctest.Wait()
		r.Narrow(secrets, "a")
		r.answer(secret)
		catchUp("the reflector's own list", r.store.Add)
	})
}

func TestAwaitForgetsAnInformerThatHasStopped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, "a")
		r.Narrow(secrets, "b")
		r.stop()
		r.expectWait("after the stop", false)
	})
}
