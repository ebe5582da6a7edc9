package subject

import (
	"context"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"envshard.dev/envshard/test/internal/history"
)

type reconciler struct {
	client  client.Client
	log     *history.Log
	process string
	runs    atomic.Uint64
}

func (r *reconciler) Reconcile(ctx context.Context, object *corev1.ConfigMap) (reconcile.Result, error) {
	if err := r.run(ctx, object); err != nil {
		return reconcile.Result{}, err
	}
	every, _ := time.ParseDuration(object.Data[Every])
	return reconcile.Result{RequeueAfter: every}, nil
}

// Finalize does the same work as Reconcile. The history tells them apart by
// the object that they saw.
func (r *reconciler) Finalize(ctx context.Context, object *corev1.ConfigMap) (reconcile.Result, error) {
	return reconcile.Result{}, r.run(ctx, object)
}

func (r *reconciler) run(ctx context.Context, object *corev1.ConfigMap) (err error) {
	id := fmt.Sprintf("%s#%d", r.process, r.runs.Add(1))
	note := func(kind history.Kind, err error) {
		event := history.Event{Kind: kind, Process: r.process, Run: id}
		if err != nil {
			event.Error = err.Error()
		}
		r.log.Record(event)
	}
	r.log.Record(history.Event{Kind: history.Began, Process: r.process, Run: id, Saw: CopyOf(object)})
	defer func() { note(history.Ended, err) }()
	given := ctx
	defer context.AfterFunc(given, func() { note(history.Cancelled, context.Cause(given)) })()

	if object.Data[Stubborn] != "" {
		ctx = context.WithoutCancel(ctx)
	}
	work, _ := time.ParseDuration(object.Data[Work])
	if err := sleep(ctx, work); err != nil || object.Data[Done] == object.Data[Want] {
		return err
	}
	for path := object.Data[Breakpoint]; path != "" && exists(path+"."+r.process); {
		if err := sleep(ctx, 50*time.Millisecond); err != nil {
			return err
		}
	}
	// With no resourceVersion in it, only the fence can stop a stale write.
	patch := fmt.Appendf(nil, `{"data":{%q:%q,%q:%q}}`, Done, object.Data[Want], By, id)
	note(history.Writing, nil)
	err = r.client.Patch(ctx, object.DeepCopy(), client.RawPatch(types.MergePatchType, patch))
	note(history.Wrote, err)
	return client.IgnoreNotFound(err)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func sleep(ctx context.Context, duration time.Duration) error {
	select {
	case <-time.After(duration):
	case <-ctx.Done():
	}
	return context.Cause(ctx)
}
