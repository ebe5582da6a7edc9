package driver

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"envshard.dev/envshard/controller/internal/spec"
	"envshard.dev/envshard/controller/internal/trigger"
)

type returning reconcile.Result

func (r returning) run(context.Context) (reconcile.Result, error) { return reconcile.Result(r), nil }

// The ledger keeps a note until the request that it awaits comes, so it must await none in vain.
func TestOnlyAResultThatRequeuesIsAwaited(t *testing.T) {
	for result, want := range map[returning]string{
		{RequeueAfter: time.Second}:  trigger.Timer,
		{RequeueAfter: -time.Second}: trigger.Unknown,
		{Priority: new(1)}:           trigger.Unknown,
	} {
		synctest.Test(t, func(t *testing.T) {
			disp, request := new(Instance).NewDispatcher(spec.Hooks{}), reconcile.Request{NamespacedName: trigger.Key{Name: "a"}}
			q := disp.WrapQueue(priorityqueue.New[reconcile.Request](""), false)
			defer q.ShutDown()
			disp.admitted[request] = result
			if _, err := disp.Reconcile(t.Context(), request); err != nil {
				t.Fatal(err)
			}
			q.AddAfter(request, time.Second)
			time.Sleep(time.Second)
			triggers, _ := disp.triggers.Take(request.NamespacedName)
			if got := triggers[0].Reason; got != want {
				t.Errorf("after %+v, the next request that waits is put down to %q, want %q", result, got, want)
			}
		})
	}
}
