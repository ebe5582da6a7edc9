package telemetry

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/test/internal/harness"
)

func TestSeriesDoNotGrowWithObjects(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	var failed sync.Map
	o.reconciling = func(_ context.Context, _ client.Client, object *corev1.ConfigMap) error {
		if _, already := failed.LoadOrStore(object.UID, true); !already {
			return errors.New("the first reconcile fails")
		}
		return nil
	}
	o.start("prod")
	const held = "envshard_objects_held{environment=prod,kind=ConfigMap}"
	cycle := func(objects int) []string {
		for i := range objects {
			cluster.Create(t, configMap(o.name, "object-"+strconv.Itoa(i)))
		}
		o.await("prod", objects)
		o.awaitSeries(held, float64(objects))
		o.deleteAll()
		o.await("prod", 0)
		o.awaitSeries(held, 0)
		// Whether a run meets a conflict or an error is chance. Each is one series at most.
		return slices.DeleteFunc(slices.Sorted(maps.Keys(o.series())), func(name string) bool {
			byChance := strings.Contains(name, "result=error") || strings.Contains(name, "conflict") ||
				strings.Contains(name, "outcome=") && !strings.Contains(name, "outcome=applied")
			return byChance && !strings.Contains(name, "object-")
		})
	}
	if before, after := cycle(5), cycle(500); !slices.Equal(before, after) {
		t.Errorf("before:\n%s\nafter:\n%s", strings.Join(before, "\n"), strings.Join(after, "\n"))
	}
}

func TestAMetricNamesAMisspeltEnvironment(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	o.start("prod")
	o.start("laptop")
	object := configMap(o.name, "lost")
	object.Annotations = map[string]string{o.key("environment"): "lpatop"}
	cluster.Create(t, object)

	const ownerless = "envshard_objects_ownerless{environment=prod,kind=ConfigMap,reason=UnknownEnvironment,wanted=lpatop}"
	o.awaitSeries(ownerless, 1)
	for _, present := range []string{"prod", "laptop"} {
		o.awaitSeries(fmt.Sprintf("envshard_environments{environment=prod,present=%s}", present), 1)
	}
	o.route("lost", "laptop")
	o.await("laptop", 1)
	o.awaitSeries(ownerless, 0)
	if _, left := o.series()[ownerless]; left {
		t.Error("the series outlives its object")
	}
}

func TestAnInstanceHasOneNameInMetricsSpansAndLogs(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	o.start("prod")
	cluster.Create(t, configMap(o.name, "object"))
	var identity string
	harness.Eventually(t, "a reconcile has ended", func() error {
		for _, span := range o.spans.Ended() {
			if span.Name() == "reconcile" {
				identity = attributeOf(span, "envshard.instance")
			}
		}
		return equal(identity != "", true)
	})
	o.awaitLog("Holding the Lease", `"instance":"`+identity+`"`)
	o.awaitSeries("envshard_instance_info{environment=prod,identity="+identity+"}", 1)
}
