package adoption

import (
	"context"
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"envshard.dev/envshard/test/internal/harness"
)

type unelected struct{ manager.RunnableFunc }

func (unelected) NeedLeaderElection() bool { return false }

func TestSingletonsRunOnceAndOnlyInTheDefaultEnvironment(t *testing.T) {
	o := newOperator(t)
	elected := map[string]<-chan struct{}{}
	o.setup = func(mgr manager.Manager, id string) error {
		elected[id] = mgr.Elected()
		runnable := func(subject string) manager.RunnableFunc {
			return func(ctx context.Context) error {
				o.note(subject, id+" starts")
				<-ctx.Done()
				o.note(subject, id+" stops")
				return nil
			}
		}
		plain := reconcile.Func(func(context.Context, reconcile.Request) (reconcile.Result, error) {
			o.note("plain controller", id)
			return reconcile.Result{}, nil
		})
		return errors.Join(setupIdle(mgr, id), mgr.Add(runnable("singleton")), mgr.Add(unelected{runnable(id)}),
			builder.ControllerManagedBy(mgr).For(&corev1.Secret{}).Complete(plain))
	}
	cluster.Create(t, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: o.name, Name: "a"}})
	o.start("laptop")
	stopFirst := o.start("prod-1")
	stopSecond := o.start("prod-2")
	o.awaitNotes("plain controller", "prod-1")
	for id, channel := range elected {
		o.awaitNotes(id, id+" starts")
		if isClosed(channel) != (id == "prod-1") {
			t.Errorf("Elected of %s is wrong", id)
		}
	}

	stopFirst()
	o.awaitNotes("plain controller", "prod-1", "prod-2")
	stopSecond()
	harness.Consistently(t, "the laptop to start none", time.Second, func() error {
		return harness.Expect(!isClosed(elected["laptop"]), "it was elected")
	})
	o.awaitNotes("singleton", "prod-1 starts", "prod-1 stops", "prod-2 starts", "prod-2 stops")
}

func TestASingletonThatFailsEndsTheProcess(t *testing.T) {
	// The second is from a context of the Runnable's own, and must not pass for an ordinary stop.
	for _, failure := range []error{errors.New("out of disk"), context.Canceled} {
		t.Run(failure.Error(), func(t *testing.T) {
			o := newOperator(t)
			o.setup = func(mgr manager.Manager, id string) error {
				return errors.Join(setupIdle(mgr, id), mgr.Add(manager.RunnableFunc(func(context.Context) error { return failure })))
			}
			expectError(t, o.run("prod", o.manager).wait(), failure.Error())
		})
	}
}

func isClosed(channel <-chan struct{}) bool {
	select {
	case <-channel:
		return true
	default:
		return false
	}
}
