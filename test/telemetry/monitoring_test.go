//go:build monitoring

package telemetry

import (
	"cmp"
	"context"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"envshard.dev/envshard/controller"
	"envshard.dev/envshard/internal/courier/api/v1alpha1"
	"envshard.dev/envshard/internal/sandbox"
	"envshard.dev/envshard/test/internal/harness"
)

// Four courier processes do healthy work. An operator in this process, which can
// be made to fail in more ways, then meets each alert's fault in turn.
func TestMonitoringOfARealRun(t *testing.T) {
	backend, namespace := startCollector(t), cluster.Namespace(t)
	issuer := startIssuer(t)
	fragile := startFragileCourier(t, namespace, issuer)
	targets := []string{fragile.address}
	var couriers []*harness.Process
	for _, c := range []struct{ environment, protocol, endpoint string }{
		{"prod", "grpc", backend.grpc}, {"prod", "grpc", backend.grpc}, {"laptop", "http/protobuf", backend.http},
	} {
		address := harness.FreeAddress(t)
		targets = append(targets, address)
		couriers = append(couriers, startCourier(t, namespace,
			[]string{"OTEL_EXPORTER_OTLP_ENDPOINT=http://" + c.endpoint, "OTEL_EXPORTER_OTLP_PROTOCOL=" + c.protocol},
			"--environment", c.environment, "--metrics-bind-address", address, "--metrics-secure=false", "--export-kinds=Missing.example.com", issuer.flag()))
	}

	o, address := newOperator(t), harness.FreeAddress(t)
	lateWrite := make(chan func(), 1)
	var once sync.Once
	blocked, unblock := context.WithCancel(t.Context())
	defer unblock()
	o.reconciling = func(ctx context.Context, c client.Client, object *corev1.ConfigMap) error {
		switch cmp.Or(object.GenerateName, object.Name) {
		case "blocked-":
			<-blocked.Done()
		case "invalid":
			return c.Create(ctx, &corev1.Secret{ObjectMeta: allowed(o.name, "Not A Name")})
		case "late":
			// The reconcile itself must end: if it outlived the Lease, the manager would stop, and its metrics with it.
			once.Do(func() {
				lateWrite <- func() {
					_ = c.Patch(context.WithoutCancel(ctx), object, merge(`{"data":{"late":"yes"}}`)) // The alert shows what came of it.
				}
			})
		}
		return nil
	}
	exporter, err := otlptracehttp.New(t.Context(), otlptracehttp.WithEndpoint(backend.http), otlptracehttp.WithInsecure())
	harness.Must(t, err)
	faulty := o.start("prod", func(m *manager.Options, options *controller.Options) {
		m.Metrics.BindAddress = address
		m.Metrics.FilterProvider = func(*rest.Config, *http.Client) (metricsserver.Filter, error) {
			return func(logr.Logger, http.Handler) (http.Handler, error) {
				return promhttp.HandlerFor(metrics.Registry, promhttp.HandlerOpts{EnableOpenMetrics: true}), nil
			}, nil
		}
		options.TracerProvider = sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter))
	})
	cluster.Create(t, &corev1.ServiceAccount{ObjectMeta: allowed(namespace, "builder")}, contested(o))
	o.await("prod", 1)
	issue(t, token(namespace, "first"))
	for _, courier := range couriers {
		courier.AwaitLog("Holding the Lease")
	}
	p := startPrometheus(t, append(targets, address)...)

	for i := range 12 {
		object := token(namespace, "token-"+strconv.Itoa(i))
		issue(t, object)
		switch i % 3 {
		case 1:
			harness.Must(t, cluster.Client.Patch(t.Context(), object, merge(`{"metadata":{"annotations":{"courier.envshard.dev/environment":"laptop"}}}`)))
		case 2:
			harness.Must(t, cluster.Client.Delete(t.Context(), object))
		}
	}
	p.await(`sum(envshard_objects_held{operator="courier", environment="laptop"}) == 4`)
	harness.Consistently(t, "no alert fires on a healthy run", 15*time.Second, func() error { return equal(len(p.fired()), 0) })
	verdict := dashboardQueries(t)[0].Expr
	p.await("(" + verdict + ") == 0")

	fault := func(cause func(), alerts ...string) {
		t.Helper()
		before := p.fired()
		cause()
		for _, alert := range alerts {
			if slices.Contains(before, alert) {
				t.Errorf("%s fired before its fault", alert)
			}
			p.await(`ALERTS{alertstate="firing", alertname="` + alert + `"}`)
		}
	}
	fault(func() {
		startRival(o, func(c *corev1.ConfigMap) bool { return c.Labels[o.key("holder")] == "prod" && c.Name == "contested" },
			`{"metadata":{"labels":{"`+o.key("holder")+`":"mine"}}}`)
	}, "EnvshardWriteWar")
	p.await("(" + verdict + ") > 0")
	fault(func() {
		lost := token(namespace, "lost")
		lost.Annotations = map[string]string{"courier.envshard.dev/environment": "lpatop"}
		cluster.Create(t, lost)
	}, "EnvshardOwnerlessObjects")
	fault(func() {
		stuck := configMap(o.name, "stuck")
		stuck.Data = map[string]string{"cleanup": "fails"}
		cluster.Create(t, stuck)
		o.await("prod", 2)
		harness.Must(t, cluster.Client.Delete(t.Context(), stuck))
	}, "EnvshardStuckObjects")
	fault(func() { cluster.Create(t, configMap(o.name, "invalid")) }, "EnvshardWritesFailing", "EnvshardUnwellObjects")
	fault(func() {
		var leases coordinationv1.LeaseList
		harness.Must(t, cluster.Client.List(t.Context(), &leases, client.InNamespace(namespace)))
		bad := leases.Items[slices.IndexFunc(leases.Items, func(l coordinationv1.Lease) bool { return l.Name == "courier.laptop" })]
		bad.Name, bad.ResourceVersion = "courier.staging", ""
		for key := range bad.Annotations {
			bad.Annotations[key] = "{"
		}
		cluster.Create(t, &bad)
	}, "EnvshardUnusableRecord")
	fault(func() {
		// The canary of this rollout has gone in its first step.
		abandoned := &coordinationv1.Lease{ObjectMeta: allowed(namespace, "courier.canary.envshard.dev")}
		abandoned.Labels = map[string]string{"envshard.dev/operator": "courier"}
		abandoned.Annotations = map[string]string{"envshard.dev/record": `{"format": 1, "environment": "next", "percent": 10, "build": "v2",
			"state": "Trying", "plan": {"steps": [10], "timeout": "1s"}}`}
		cluster.Create(t, abandoned)
	}, "EnvshardCanaryRolledBack")
	fault(func() { issue(t, issuer.token(namespace, "once", "prod")) }, "CourierTokenExpiring")
	paused := token(namespace, "paused")
	paused.Annotations = map[string]string{"courier.envshard.dev/paused": "true"}
	cluster.Create(t, paused)
	cluster.Create(t, &v1alpha1.Export{ObjectMeta: allowed(namespace, "missing"), Spec: v1alpha1.ExportSpec{
		Source: v1alpha1.ExportSource{APIVersion: "example.com/v1", Kind: "Missing", Name: "a"}, Values: map[string]string{"a": ".a"},
	}})
	// A stale update makes a conflict. The Export above makes an informer fail.
	stale := configMap(o.name, "contested")
	stale.ResourceVersion = "1"
	if faulty.client.Update(t.Context(), stale) == nil {
		t.Fatal("a stale update succeeded")
	}

	queries := dashboardQueries(t)
	for _, q := range queries {
		p.await(q.Expr)
		if q.Exemplar {
			backend.await(t, "trace", p.exemplars(q.Expr)...)
		}
	}
	t.Logf("%d dashboard queries return data", len(queries))

	fault(func() {
		// One for each of the four workers, and one to wait.
		for range 5 {
			object := configMap(o.name, "")
			object.GenerateName = "blocked-"
			cluster.Create(t, object)
		}
	}, "EnvshardInstanceStuck")
	unblock()
	cluster.Create(t, configMap(o.name, "late"))
	write := <-lateWrite
	fault(func() { faulty.cutOff.Store(true) }, "EnvshardLeaseLapsed", "EnvshardInstanceStalled", "EnvshardUnassignedPartitions", "EnvshardRenewalsFailing")
	fault(write, "EnvshardWritesFenced")
	// This comes last, since a crash also leaves partitions unassigned.
	fault(fragile.crashTwice, "EnvshardQuarantinedObjects")
	if err := equal(len(p.fired()), len(regexp.MustCompile(`- alert:`).FindAll(shipped(t, "rules.yaml"), -1))); err != nil {
		t.Errorf("some alert has no fault here: %v", err)
	}
	p.expectDocumentedLabels()

	// Metrics are pushed once a minute, and spans wait in a batch: shutdown must flush both.
	for _, courier := range couriers {
		courier.Terminate()
	}
	backend.await(t, "metric", "envshard.writes")
	writes := cluster.Writes(t, sandbox.Filter{User: "courier", Where: func(r sandbox.Request) bool {
		return r.Resource != "leases" && r.Group != "authorization.k8s.io"
	}})
	for _, write := range writes {
		backend.await(t, "span", "k8s.audit.id="+write.ID)
	}
	t.Logf("%d writes of courier came through the Collector", len(writes))
}
