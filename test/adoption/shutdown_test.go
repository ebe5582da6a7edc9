package adoption

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"envshard.dev/envshard/controller"
	"envshard.dev/envshard/test/internal/harness"
)

// stopInBackground stops a process. Its Start's result is noted under "Start".
func (o *operator) stopInBackground(p process) {
	go func() {
		if err := p.stop(); err != nil {
			o.note("Start", err.Error())
		}
		o.note("Start", "returns")
	}()
}

func TestASlowSingletonKeepsTheLeadButHoldsUpNoObject(t *testing.T) {
	o := newOperator(t)
	o.manager.GracefulShutdownTimeout = new(harness.Patience)
	blocked := make(chan struct{})
	proceed := sync.OnceFunc(func() { close(blocked) })
	defer proceed()
	var lateWrite error
	o.setup = func(mgr manager.Manager, id string) error {
		singleton := manager.RunnableFunc(func(ctx context.Context) error {
			o.note("singleton", id)
			if <-ctx.Done(); id == "prod-1" {
				<-blocked
				lateWrite = mgr.GetClient().Create(context.WithoutCancel(ctx), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: o.name, Name: "late"}})
			}
			return nil
		})
		return errors.Join(mgr.Add(singleton), controller.Complete(mgr, configMaps(mgr), &corev1.ConfigMap{}, kept(mgr, o.noting("", id))))
	}
	o.create("a", nil)
	first := o.run("prod-1", o.manager)
	o.awaitNotes("singleton", "prod-1")
	o.awaitNotes("a", "prod-1")

	o.stopInBackground(first)
	o.run("prod-2", o.manager)
	o.awaitNotes("a", "prod-1", "prod-2")
	harness.Consistently(t, "Start and the next leader to wait for the singleton", 2*time.Second, func() error {
		return errors.Join(o.has("Start")(), o.has("singleton", "prod-1")())
	})
	proceed()
	o.awaitNotes("Start", "returns")
	o.awaitNotes("singleton", "prod-1", "prod-2")
	harness.Must(t, lateWrite)
}

func TestTheManagersShutdownTimeoutDoesNotCutADrainShort(t *testing.T) {
	o := newOperator(t)
	o.manager.GracefulShutdownTimeout = new(time.Second)
	blocked := make(chan struct{})
	proceed := sync.OnceFunc(func() { close(blocked) })
	defer proceed()
	o.setup = func(mgr manager.Manager, _ string) error {
		return controller.Complete(mgr, configMaps(mgr), &corev1.ConfigMap{}, kept(mgr, func(ctx context.Context, _ *corev1.ConfigMap) (reconcile.Result, error) {
			o.note("reconcile", "begins")
			select {
			case <-blocked:
			case <-ctx.Done():
				o.note("reconcile", "is cancelled")
			}
			return reconcile.Result{}, nil
		}))
	}
	o.create("a", nil)
	p := o.run("prod", o.manager)
	o.awaitNotes("reconcile", "begins")

	o.stopInBackground(p)
	harness.Consistently(t, "the drain to go on", 3*time.Second, func() error {
		return errors.Join(o.has("Start")(), o.has("reconcile", "begins")())
	})
	proceed()
	o.awaitNotes("Start", "returns")
}

func TestAnInstanceThatNeverWorkedStopsCleanly(t *testing.T) {
	o := newOperator(t)
	o.config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(request *http.Request) (*http.Response, error) {
			if request.Method != http.MethodGet {
				return nil, errors.New("nothing can be written")
			}
			return next.RoundTrip(request)
		})
	})
	o.shards.LeaseDuration, o.shards.DrainTimeout = time.Second, time.Millisecond
	o.manager.Controller.MaxConcurrentReconciles, o.setup = 32, setupIdle
	o.createMany(20)
	logs := o.keepLogs()
	// Its workers wait, each with a request. How they wake is a matter of chance, so try several times.
	var processes []process
	for range 8 {
		processes = append(processes, o.run("prod", o.manager))
		harness.Eventually(t, "its workers to start", func() error {
			return harness.Expect(strings.Count(logs(), "Placed the controllers") == len(processes), "they have not")
		})
	}
	for _, p := range processes {
		harness.Must(t, p.stop())
	}
}
