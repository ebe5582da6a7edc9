package ownership

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"envshard.dev/envshard/test/internal/harness"
)

type hook string

const (
	reconciled hook = "Reconcile"
	finalized  hook = "Finalize"
	deleted    hook = "Deleted"
	released   hook = "Released"
)

type call struct {
	instance string
	hook     hook
	object   client.Object
}

// A journal has every call that an operator's instances got. It fails the test
// if two are at one object at once.
type journal struct {
	t     *testing.T
	mu    sync.Mutex
	calls []call
	busy  map[types.UID]call
	logs  []string
	// during, if set, is the body of every call.
	during func(context.Context, call) error
}

func newJournal(t *testing.T) *journal {
	j := &journal{t: t, busy: map[types.UID]call{}}
	t.Cleanup(func() {
		if j.mu.Lock(); t.Failed() {
			t.Log(strings.Join(j.logs[max(0, len(j.logs)-60):], "\n"))
		}
		j.mu.Unlock()
	})
	return j
}

func (j *journal) logged(line string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.logs = append(j.logs, line)
}

func (j *journal) countLogs(text string) (n int) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, line := range j.logs {
		if strings.Contains(line, text) {
			n++
		}
	}
	return n
}

func (j *journal) onCall(during func(context.Context, call) error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.during = during
}

func (j *journal) record(ctx context.Context, c call) error {
	uid := c.object.GetUID()
	j.mu.Lock()
	if other, overlap := j.busy[uid]; overlap {
		j.t.Errorf("G1: %s calls %s on %s while %s is in %s", c.instance, c.hook, c.object.GetName(), other.instance, other.hook)
	}
	j.busy[uid], j.calls = c, append(j.calls, c)
	during := j.during
	j.mu.Unlock()
	defer func() {
		j.mu.Lock()
		defer j.mu.Unlock()
		delete(j.busy, uid)
	}()
	if during == nil {
		return nil
	}
	return during(ctx, c)
}

// recordLate is for a call that may overlap the next owner's.
func (j *journal) recordLate(c call) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.calls = append(j.calls, c)
}

// of returns the calls of some hooks for an object's uid, in order.
func (j *journal) of(object client.Object, hooks ...hook) []call {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(j.calls), func(c call) bool {
		return c.object.GetUID() != object.GetUID() || !slices.Contains(hooks, c.hook)
	})
}

// await waits until the latest call of a hook for each object is by an instance
// whose id has the prefix.
func (j *journal) await(h hook, by string, objects ...client.Object) {
	j.t.Helper()
	for _, object := range objects {
		harness.Eventually(j.t, string(h)+" of "+object.GetName()+" by "+by, func() error {
			calls := j.of(object, h)
			if len(calls) == 0 {
				return harness.Expect(false, "there was no such call")
			}
			last := calls[len(calls)-1].instance
			return harness.Expect(strings.HasPrefix(last, by), "the last was by %s", last)
		})
	}
}

func (j *journal) expectCalls(h hook, want int, objects ...client.Object) {
	j.t.Helper()
	for _, object := range objects {
		if got := len(j.of(object, h)); got != want {
			j.t.Errorf("%s of %s ran %d times, want %d", h, object.GetName(), got, want)
		}
	}
}

// plain has no Finalize.
type plain struct{ in *instance }

func (p plain) Reconcile(ctx context.Context, object client.Object) (reconcile.Result, error) {
	return reconcile.Result{}, p.in.record(ctx, call{p.in.id, reconciled, object})
}

func (p plain) Deleted(ctx context.Context, object client.Object) error {
	return p.in.record(ctx, call{p.in.id, deleted, object})
}

func (p plain) Released(ctx context.Context, object client.Object) {
	c := call{p.in.id, released, object}
	if p.in.cut.Load() {
		p.in.recordLate(c) // Nobody waits for an instance whose Lease ran out.
		return
	}
	_ = p.in.record(ctx, c)
}

type finalizing struct{ plain }

func (f finalizing) Reconcile(ctx context.Context, object client.Object) (reconcile.Result, error) {
	if !slices.Contains(object.GetFinalizers(), f.in.keys.Finalizer) && len(f.in.of(object, reconciled)) == 0 {
		f.in.t.Errorf("G3: the first reconcile of %s has no finalizer", object.GetName())
	}
	return f.plain.Reconcile(ctx, object)
}

func (f finalizing) Finalize(ctx context.Context, object client.Object) (reconcile.Result, error) {
	return reconcile.Result{}, f.in.record(ctx, call{f.in.id, finalized, object})
}
