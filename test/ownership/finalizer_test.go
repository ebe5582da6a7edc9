package ownership

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"envshard.dev/envshard/controller"
	"envshard.dev/envshard/test/internal/harness"
)

const other = "example.com/other"

func withoutFinalize(p *plan) {
	p.build = func(in *instance, _ *builder.Builder) reconcile.Reconciler { return controller.Lifecycle(plain{in}) }
}

// meddle calls write every period, until the function that it returns is called.
func meddle(t *testing.T, period time.Duration, write func(i int)) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		for i, tick := 0, time.Tick(period); ctx.Err() == nil; i++ {
			write(i)
			<-tick
		}
	})
	stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(stop)
	return stop
}

func TestChurnCannotFailTheFinalizersRemoval(t *testing.T) {
	o := newOperator(t)
	o.start("prod")
	object := o.create("busy", "", other)
	o.await(reconciled, "prod", object)
	var churned atomic.Int64
	o.onCall(func(ctx context.Context, _ call) error {
		// The object that Finalize was given is many versions old by its end.
		for target := churned.Load() + 20; churned.Load() < target && ctx.Err() == nil; {
			time.Sleep(time.Millisecond)
		}
		return nil
	})
	meddle(t, 10*time.Millisecond, func(i int) {
		_ = o.merge(object, "annotations", map[string]string{"churn": fmt.Sprint(i)})
		churned.Add(1)
	})
	writes := o.writes()
	o.delete(object)
	o.awaitState(object, "prod", other)
	if removal := cluster.ExpectWrites(t, writes, 1)[0]; !removal.Succeeded() {
		t.Errorf("the removal failed: %v", removal)
	}
	o.expectCalls(finalized, 1, object)
	if n := o.countLogs("Reconciler error"); n > 0 {
		t.Errorf("the operator saw %d errors", n)
	}
}

func TestOthersFinalizersAreNeverRewritten(t *testing.T) {
	o := newOperator(t)
	o.start("prod")
	patch := func(object client.Object, format string, args ...any) error {
		return cluster.Client.Patch(t.Context(), object.DeepCopyObject().(client.Object), client.RawPatch(types.JSONPatchType, fmt.Appendf(nil, format, args...)))
	}
	for i := range 15 {
		object := o.create(fmt.Sprint("w-", i), "", "example.com/first", other)
		// These race with the claim, and are sound wherever it falls.
		harness.Must(t, patch(object, `[{"op":"add","path":"/metadata/finalizers/-","value":"example.com/late"}]`))
		harness.Must(t, patch(object, `[{"op":"remove","path":"/metadata/finalizers/0"}]`))
		o.await(reconciled, "prod", object)
		got := slices.Sorted(slices.Values(o.get(object).GetFinalizers()))
		if want := slices.Sorted(slices.Values([]string{"example.com/late", other, o.keys.Finalizer})); !slices.Equal(got, want) {
			t.Errorf("the finalizers are %v, want %v", got, want)
		}
	}
}

func TestStartingOnTerminatingObjects(t *testing.T) {
	o := newOperator(t)
	unprotected, protected := o.create("unprotected", "", other), o.create("protected", "", o.keys.Finalizer)
	o.delete(unprotected, protected)
	writes := o.writes()
	o.start("prod")
	o.awaitGone(protected)
	o.awaitState(unprotected, "prod", other)
	cluster.ExpectQuiet(t, o.writes(), 2*time.Second)
	// Two claims and one removal.
	for _, write := range cluster.ExpectWrites(t, writes, 3) {
		if !write.Succeeded() {
			t.Errorf("a write failed: %v", write)
		}
	}
	o.expectCalls(finalized, 1, protected)
	o.expectCalls(finalized, 0, unprotected)
	o.expectCalls(reconciled, 0, protected, unprotected)
}

func TestAFormerFinalizerIsSwappedInOnePatch(t *testing.T) {
	const former = "example.com/former"
	o := newOperator(t, func(p *plan) { p.options.FormerFinalizers = []string{former} })
	object, terminating := o.create("w", "", former, other, former), o.create("terminating", "", former)
	o.delete(terminating)
	writes := o.writes()
	writes.Name = object.GetName()
	o.start("prod")
	o.awaitState(object, "prod", other, o.keys.Finalizer)
	cluster.ExpectWrites(t, writes, 1)
	o.awaitGone(terminating)
	o.expectCalls(finalized, 1, terminating)
}

func TestAFinalizerThatWasTurnedOffIsRemoved(t *testing.T) {
	o := newOperator(t)
	before := o.start("prod-1")
	object, terminating := o.create("w", "", other), o.create("terminating", "")
	o.await(reconciled, "prod", object, terminating)
	before.stop()
	o.delete(terminating)
	o.start("prod-2", withoutFinalize)
	o.awaitState(object, "prod", other)
	o.awaitGone(terminating)
}

func TestCleanupThatKeepsFailing(t *testing.T) {
	failing := func(err error) func(context.Context, call) error {
		return func(_ context.Context, c call) error {
			if c.hook == finalized {
				return err
			}
			return nil
		}
	}
	begin := func(t *testing.T, err error, setups ...setup) (*operator, client.Object) {
		o := newOperator(t, setups...)
		o.onCall(failing(err))
		o.start("prod")
		object := o.create("w", "")
		o.await(reconciled, "prod", object)
		o.delete(object)
		return o, object
	}
	bucket := errors.New("the bucket is still there")

	t.Run("holds the object by default", func(t *testing.T) {
		o, object := begin(t, bucket)
		harness.Eventually(t, "it is retried", func() error { return harness.Expect(len(o.of(object, finalized)) >= 6, "not yet") })
		o.awaitState(object, "prod", o.keys.Finalizer)
		o.onCall(nil)
		o.awaitGone(object)
	})
	t.Run("is given up after the limit", func(t *testing.T) {
		o, object := begin(t, bucket, func(p *plan) { p.options.GiveUpAfter = 2 * time.Second })
		o.awaitGone(object)
		o.awaitEvent(object, "CleanupAbandoned", bucket.Error())
		if n := len(o.of(object, finalized)); n < 2 {
			t.Errorf("it was given up after %d tries", n)
		}
	})
	t.Run("has a last try that begins after the limit", func(t *testing.T) {
		const limit = time.Second
		o := newOperator(t, func(p *plan) { p.options.GiveUpAfter = limit })
		var first, last atomic.Pointer[time.Time]
		o.onCall(func(_ context.Context, c call) error {
			if c.hook != finalized {
				return nil
			}
			if last.Store(new(time.Now())); !first.CompareAndSwap(nil, last.Load()) {
				<-time.After(limit) // The second try begins before the limit, and fails after it.
			}
			return bucket
		})
		o.start("prod")
		object := o.create("w", "")
		o.await(reconciled, "prod", object)
		o.delete(object)
		o.awaitGone(object)
		if after := last.Load().Sub(*first.Load()); after < limit {
			t.Errorf("the last try began %s after the first", after)
		}
	})
	t.Run("is given up at once on a terminal error", func(t *testing.T) {
		o, object := begin(t, reconcile.TerminalError(bucket))
		o.awaitGone(object)
		o.awaitEvent(object, "CleanupAbandoned", bucket.Error())
		o.expectCalls(finalized, 1, object)
	})
}

func TestADeletionThatBeatsTheFinalizerStillRunsCleanup(t *testing.T) {
	o := newOperator(t)
	prod := o.start("prod")
	object := o.create("w", "")
	o.await(reconciled, "prod", object)
	prod.deaf.Lock()
	harness.Must(t, o.merge(object, "finalizers", nil))
	o.touch(object)
	o.delete(object)
	prod.deaf.Unlock()
	o.await(deleted, "prod", object)
	o.expectCalls(finalized, 1, object)
	if last := o.of(object, finalized)[0].object; last.GetGeneration() != 2 {
		t.Errorf("Finalize got generation %d, not the last known state", last.GetGeneration())
	}
}
