package telemetry

import (
	"context"
	"encoding/json"
	"strconv"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"envshard.dev/envshard/controller"
	"envshard.dev/envshard/test/internal/harness"
)

func TestControllerRuntimeCountsOnlyTheReconcilesThatRan(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		priorities bool
		option     controller.KindOption
	}{"claimed": {true, nil}, "plain queue": {false, nil}, "unclaimed": {true, controller.Unclaimed()}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const objects = 12
			o := newOperator(t)
			var mu sync.Mutex
			ran, names := 0, map[string]bool{}
			o.setup = func(mgr manager.Manager) error {
				// The three share a registry, which sums their series.
				b := builder.ControllerManagedBy(mgr).Named(o.name).For(&corev1.ConfigMap{})
				return controller.Complete(mgr, b, &corev1.ConfigMap{}, reconcile.Func(func(_ context.Context, r reconcile.Request) (reconcile.Result, error) {
					mu.Lock()
					defer mu.Unlock()
					ran, names[r.Name] = ran+1, true
					return reconcile.Result{}, nil
				}), c.option)
			}
			var instances []*instance
			for range 3 {
				instances = append(instances, o.start("prod", func(options *manager.Options, _ *controller.Options) {
					options.Controller.UsePriorityQueue = &c.priorities
				}))
			}
			for i := range objects {
				cluster.Create(t, configMap(o.name, "object-"+strconv.Itoa(i)))
			}
			harness.Eventually(t, "every object is reconciled", func() error {
				mu.Lock()
				defer mu.Unlock()
				return equal(len(names), objects)
			})
			for _, i := range instances {
				i.stop()
			}
			for _, series := range []string{"reconcile_total{controller=" + o.name + ",result=success}", "reconcile_time_seconds{controller=" + o.name + "}"} {
				if got := o.series()["controller_runtime_"+series]; got != float64(ran) {
					t.Errorf("%s is %v, and %d reconciles ran", series, got, ran)
				}
			}
		})
	}
}

func TestAStartLogsACountAndNoLineForEachObject(t *testing.T) {
	t.Parallel()
	const objects = 40
	o := newOperator(t)
	for i := range objects {
		cluster.Create(t, configMap(o.name, "object-"+strconv.Itoa(i)))
	}
	i := o.start("prod")
	o.await("prod", objects)
	o.awaitLog("Partitions assigned")
	o.awaitLog("Finished ownership steps")
	i.stop()
	claims := 0
	for _, line := range o.logged() {
		var counts struct{ Claim int }
		harness.Must(t, json.Unmarshal([]byte(line), &counts))
		if claims += counts.Claim; strings.Contains(line, "object-") {
			t.Errorf("a line is about one object: %s", line)
		}
	}
	harness.Must(t, equal(claims, objects))
}
