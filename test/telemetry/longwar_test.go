//go:build monitoring

package telemetry

import (
	"bytes"
	"testing"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/internal/sandbox"
	"envshard.dev/envshard/test/internal/harness"
)

func TestMonitoringOfAMinuteOfWar(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	stop, _ := awaitFinalizerWar(o)
	began := cluster.Writes(t, sandbox.Filter{Namespace: o.name, User: sandbox.AdminUser, Verb: "patch"})[0].Received
	reported := cluster.Writes(t, sandbox.Filter{User: o.name, Resource: "events", Where: func(r sandbox.Request) bool {
		return bytes.Contains(r.Body, []byte(`"WriteWar"`))
	}})[0].Completed
	if took := reported.Sub(began); took > 10*time.Second {
		t.Errorf("reported after %s", took)
	}

	const wars = "envshard_wars_found_total{environment=prod,kind=ConfigMap}"
	repairs := sandbox.Filter{User: o.name, Resource: "configmaps", Since: began}
	harness.Consistently(t, "there are at most 12 repairs", time.Until(began.Add(time.Minute)), func() error {
		return equal(len(cluster.Writes(t, repairs)) <= 12, true)
	})
	t.Logf("reported after %s; %d repairs in the first minute", reported.Sub(began), len(cluster.Writes(t, repairs)))
	o.awaitSeries(wars, 1)

	stop()
	o.awaitEvent("WriteWarEnded")
	o.awaitSeries("envshard_wars_active{environment=prod,field=metadata.finalizers["+o.key("finalizer")+"],kind=ConfigMap,rival=}", 0)
	object := configMap(o.name, "contested")
	harness.Must(t, cluster.Client.Get(t.Context(), client.ObjectKeyFromObject(object), object))
	harness.Must(t, equal(len(object.Finalizers), 1))
}
