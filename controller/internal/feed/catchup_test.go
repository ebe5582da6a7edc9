package feed

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/cache"
)

func TestInformersWaitForBeginAndTheirFirstListCatchesUp(t *testing.T) {
	withEachList(t, func(t *testing.T, r *rig) {
		r.put("ns/a", "1")
		r.startCache()
		before := r.Mark()
		if lists, _ := r.counts(); lists != 0 || r.CaughtUp(r.example, 0) {
			t.Errorf("before Begin: %d lists; caught up: %t", lists, r.CaughtUp(r.example, 0))
		}
		r.Begin()
		r.must(r.CatchUp(t.Context(), r.example, before))
		r.expectStored("a=1")
		if lists, _ := r.counts(); lists != 1 || r.CaughtUp(r.example, r.Mark()) {
			t.Errorf("%d lists, want 1; caught up with the present: %t", lists, r.CaughtUp(r.example, r.Mark()))
		}
	})
}

func TestCatchUpWaitsForAWatchThatLags(t *testing.T) {
	withEachList(t, func(_ *testing.T, r *rig) {
		r.put("ns/a", "1")
		r.start()
		r.set(faults{watchLag: 3 * time.Second, pageSize: 1})
		r.expectCatchUp(0, "a=1")
		r.put("ns/b", "1")
		r.expectCatchUp(3*time.Second, "a=1 b=1")
		r.put("ns/b", "2")
		r.expectCatchUp(3*time.Second, "a=1 b=2")
		r.delete("ns/a")
		r.expectCatchUp(3*time.Second, "b=2")
	})
}

func TestCatchUpSeesAVersionPassBeforeItsListArrives(t *testing.T) {
	withEachList(t, func(_ *testing.T, r *rig) {
		r.put("ns/a", "1")
		r.put("ns/b", "1")
		r.start()
		r.set(faults{listLag: 2 * time.Second})
		time.AfterFunc(time.Second, func() {
			r.put("ns/a", "2")
			r.delete("ns/b")
			r.put("ns/c", "1")
		})
		r.expectCatchUp(2*time.Second, "a=2 c=1")
	})
}

func TestCallersShareOneListAndNoneCanFailIt(t *testing.T) {
	withEachList(t, func(t *testing.T, r *rig) {
		r.start()
		r.set(faults{listLag: 2 * time.Second})
		now := r.Mark()
		impatient, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := r.CatchUp(impatient, r.example, now); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("the caller that gave up got %v", err)
		}
		var callers sync.WaitGroup
		for range 10 {
			callers.Go(func() {
				if err := r.CatchUp(t.Context(), &corev1.SecretList{}, now); err != nil {
					t.Error(err)
				}
			})
		}
		callers.Wait()
		if _, checks := r.counts(); checks != 1 {
			t.Errorf("%d lists of metadata, want 1", checks)
		}
	})
}

func TestAListThatBeganEarlierDoesNotCount(t *testing.T) {
	withEachList(t, func(t *testing.T, r *rig) {
		r.start()
		r.set(faults{listLag: time.Second, watchLag: 5 * time.Second})
		go func() { _ = r.CatchUp(t.Context(), r.example, r.Mark()) }()
		synctest.Wait()
		r.put("ns/a", "1")
		r.expectCatchUp(5*time.Second, "a=1")
	})
}

func TestAStuckWatchIsReplacedByAList(t *testing.T) {
	for name, narrowed := range map[string]bool{"whole": false, "narrowed": true} {
		t.Run(name, func(t *testing.T) {
			withEachList(t, func(t *testing.T, r *rig) {
				if narrowed {
					r.narrow("shard")
				}
				r.put("ns/a", "1")
				r.start()
				r.set(faults{watchLag: time.Hour})
				r.delete("ns/a")
				r.put("ns/b", "1")
				// A reflector backs off for up to 1.6 s before it lists.
				if took := r.catchUp(); took < stuckAfter || took > stuckAfter+2*time.Second {
					t.Errorf("CatchUp took %s", took)
				}
				r.expectStored("b=1")
				r.set(faults{})
				r.put("ns/b", "2")
				r.expectCatchUp(0, "b=2")
			})
		})
	}
}

func TestVerifyListsAgainOnlyWhereAWatchHasMissedChanges(t *testing.T) {
	withEachList(t, func(t *testing.T, r *rig) {
		r.put("ns/a", "1")
		r.start()
		before, _ := r.counts()
		r.Verify(logr.Discard())
		time.Sleep(2 * stuckAfter)
		if lists, checks := r.counts(); lists-checks != before || checks != 1 {
			t.Errorf("a sound cache took %d lists, of which %d were checks", lists-before, checks)
		}
		r.set(faults{watchLag: time.Hour})
		r.put("ns/a", "2")
		r.Verify(logr.Discard())
		time.Sleep(2 * stuckAfter)
		r.expectStored("a=2")
	})
}

func TestAListWhosePagesExpireIsStillWhole(t *testing.T) {
	withEachList(t, func(_ *testing.T, r *rig) {
		r.put("ns/a", "1")
		r.put("ns/b", "1")
		r.set(faults{pageSize: 1, expireOnce: true})
		r.start()
		r.expectStored("a=1 b=1")
	})
}

func TestCatchUpReportsARefusalAndOutlastsAnOutage(t *testing.T) {
	withEachList(t, func(t *testing.T, r *rig) {
		r.start()
		r.set(faults{forbidden: true})
		if err := r.CatchUp(t.Context(), r.example, r.Mark()); !apierrors.IsForbidden(err) {
			t.Errorf("got %v, want the refusal", err)
		}
		r.set(faults{away: true})
		time.AfterFunc(30*time.Second, func() { r.set(faults{}) })
		if took := r.catchUp(); took < 30*time.Second || took > 31*time.Second {
			t.Errorf("CatchUp took %s over an outage of 30s", took)
		}
	})
}

func TestAnInformerListsPromptlyAfterALongOutage(t *testing.T) {
	withEachList(t, func(t *testing.T, r *rig) {
		r.put("ns/a", "1")
		r.set(faults{away: true})
		r.start()
		time.Sleep(10 * time.Minute)
		r.set(faults{})
		if took := r.catchUp(); took > time.Second {
			t.Errorf("CatchUp took %s", took)
		}
		r.expectStored("a=1")
	})
}

func TestCatchUpKeepsToTheAuthorsOptions(t *testing.T) {
	withEachList(t, func(_ *testing.T, r *rig) {
		r.options.DefaultNamespaces = map[string]cache.Config{"one": {}, "two": {LabelSelector: labels.SelectorFromSet(labels.Set{"shard": "1"})}}
		r.options.DefaultTransform = func(item any) (any, error) {
			item.(metav1.Object).SetResourceVersion("")
			return item, nil
		}
		r.start()
		r.set(faults{watchLag: time.Second})
		r.put("one/a", "2")
		r.put("two/b", "1")
		r.put("two/unselected", "2")
		r.put("three/elsewhere", "1")
		r.expectCatchUp(time.Second, "a=2 b=1")
	})
}

func TestOnlyARunningInformerOfTheSameFormCounts(t *testing.T) {
	withEachList(t, func(t *testing.T, r *rig) {
		r.put("ns/a", "1")
		r.start()
		key := types.NamespacedName{Namespace: "ns", Name: "a"}
		if object, known := r.Peek(r.example, key); !known || object == nil || describe(object) != "a=1" {
			t.Errorf("peeked %v, %t", object, known)
		}
		if object, known := r.Peek(r.example, types.NamespacedName{Namespace: "ns", Name: "b"}); !known || object != nil {
			t.Errorf("peeked %v, %t at an object that does not exist", object, known)
		}
		metadataOnly := forms()["metadata"]
		if _, known := r.Peek(metadataOnly, key); known || !r.CaughtUp(metadataOnly, r.Mark()) || r.Listed(metadataOnly) != 0 {
			t.Error("a typed informer counts for reads of metadata")
		}

		r.set(faults{listLag: time.Hour})
		list := &metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "SecretList"}}
		before := r.Mark()
		_, err := r.cache.GetInformer(t.Context(), metadataOnly, cache.BlockUntilSynced(false))
		r.must(err)
		if synctest.Wait(); r.CaughtUp(list, before) {
			t.Error("a list of metadata does not wait for its informer")
		}

		time.AfterFunc(time.Second, func() { _ = r.cache.RemoveInformer(t.Context(), r.example) })
		if took := r.catchUp(); took != time.Second {
			t.Errorf("CatchUp took %s, though the informer stopped after 1s", took)
		}
	})
}

func TestRetryWhileAwayWaitsAsLongAsTheServerAsks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began, replies := time.Now(), []error{apierrors.NewTooManyRequests("busy", 20), apierrors.NewBadRequest("final")}
		_, err := RetryWhileAway(t.Context(), func() (_ int, err error) {
			err, replies = replies[0], replies[1:]
			return 0, err
		})
		if took := time.Since(began); !apierrors.IsBadRequest(err) || took < 20*time.Second || took > 30*time.Second {
			t.Errorf("got %v after %s", err, took)
		}
	})
}
