package telemetry

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/internal/sandbox"
	"envshard.dev/envshard/test/internal/harness"
)

// startRival sends a patch whenever a ConfigMap of the operator displeases it.
func startRival(o *operator, displeases func(*corev1.ConfigMap) bool, patch string) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var list corev1.ConfigMapList
	harness.Must(o.t, cluster.Client.List(ctx, &list, client.InNamespace(o.name)))
	watcher, err := cluster.Client.Watch(ctx, &list, client.InNamespace(o.name), &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: list.ResourceVersion}})
	harness.Must(o.t, err)
	strike := func(object *corev1.ConfigMap) {
		if displeases(object) {
			// It fails only once the object or the test is gone.
			_ = cluster.Client.Patch(ctx, object, merge(patch), client.FieldOwner("rival"))
		}
	}
	var running sync.WaitGroup
	running.Go(func() {
		for i := range list.Items {
			strike(&list.Items[i])
		}
		for event := range watcher.ResultChan() {
			if object, ok := event.Object.(*corev1.ConfigMap); ok && event.Type != watch.Deleted {
				strike(object)
			}
		}
	})
	stop = func() { cancel(); watcher.Stop(); running.Wait() }
	o.t.Cleanup(stop)
	return stop
}

// contested has data, because the server records no managers of an object that was created empty.
func contested(o *operator) *corev1.ConfigMap {
	object := configMap(o.name, "contested")
	object.Data = map[string]string{"other": "x"}
	return object
}

func stripFinalizers(o *operator) (stop func()) {
	return startRival(o, func(c *corev1.ConfigMap) bool { return c.Name == "contested" && len(c.Finalizers) > 0 }, `{"metadata":{"finalizers":null}}`)
}

// awaitFinalizerWar starts a war over one object, and waits until it is reported.
func awaitFinalizerWar(o *operator) (stop func(), report corev1.Event) {
	o.start("prod")
	cluster.Create(o.t, contested(o))
	o.await("prod", 1)
	return stripFinalizers(o), o.awaitEvent("WriteWar")
}

func TestAStrippedFinalizerIsReportedAndCleanupStillRuns(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	_, report := awaitFinalizerWar(o)
	field := "metadata.finalizers[" + o.key("finalizer") + "]"
	if report.Type != corev1.EventTypeWarning || report.InvolvedObject.Name != "contested" || !strings.Contains(report.Message, field) {
		t.Errorf("got %+v", report)
	}
	o.awaitSeries("envshard_wars_active{environment=prod,field="+field+",kind=ConfigMap,rival=}", 1)

	// It is found by the third repair, before the repairs begin to wait.
	repairs := 0
	for _, span := range o.spans.Ended() {
		if span.Name() == "write war" {
			break
		} else if span.Name() == "repair" {
			repairs++
		}
	}
	if repairs >= 3 {
		t.Errorf("the war was found after %d whole repairs", repairs)
	}

	// The deletion goes through only at a moment when the finalizer is off.
	harness.Eventually(t, "the object is deleted without its finalizer", func() error {
		object := configMap(o.name, "contested")
		harness.Must(t, cluster.Client.Get(t.Context(), client.ObjectKeyFromObject(object), object))
		if err := equal(len(object.Finalizers), 0); err != nil {
			return err
		}
		return cluster.Client.Delete(t.Context(), object, client.Preconditions{ResourceVersion: &object.ResourceVersion})
	})
	harness.Eventually(t, "Finalize runs", func() error {
		o.mu.Lock()
		defer o.mu.Unlock()
		return equal(slices.Contains(o.finalized, "contested"), true)
	})
	o.awaitSeries("envshard_wars_active{environment=prod,field="+field+",kind=ConfigMap,rival=}", 0)
}

func TestAWarOverAnyOfOurFieldsIsReported(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		// KEY stands for the operator's prefix.
		patch, field, rival string
		displeases          func(o *operator, c *corev1.ConfigMap) bool
	}{
		"claim": {`{"metadata":{"annotations":{"KEYclaim":null}}}`, "metadata.annotations[KEYclaim]", "",
			func(o *operator, c *corev1.ConfigMap) bool { return c.Annotations[o.key("claim")] != "" }},
		"label": {`{"metadata":{"labels":{"KEYholder":"mine"}}}`, "metadata.labels[KEYholder]", "rival",
			func(o *operator, c *corev1.ConfigMap) bool { return c.Labels[o.key("holder")] == "prod" }},
		"data": {`{"data":{"by":"rival"}}`, "data.by", "rival",
			func(_ *operator, c *corev1.ConfigMap) bool { return c.Data["by"] == "prod" }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			o := newOperator(t)
			o.start("prod")
			cluster.Create(t, contested(o))
			o.await("prod", 1)
			expand := strings.NewReplacer("KEY", o.key("")).Replace
			startRival(o, func(object *corev1.ConfigMap) bool { return c.displeases(o, object) }, expand(c.patch))
			report := o.awaitEvent("WriteWar")
			if !strings.Contains(report.Message, expand(c.field)) || c.rival != "" && !strings.Contains(report.Message, `"`+c.rival+`"`) {
				t.Errorf("got %q after %d writes", report.Message, len(cluster.Writes(t, sandbox.Filter{User: o.name, Resource: "configmaps"})))
			}
		})
	}
}
