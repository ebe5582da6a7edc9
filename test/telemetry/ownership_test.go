package telemetry

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	semconv "go.opentelemetry.io/otel/semconv/v1.21.0"
	"go.opentelemetry.io/otel/trace"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"envshard.dev/envshard/controller"
	"envshard.dev/envshard/internal/sandbox"
	"envshard.dev/envshard/test/internal/harness"
)

func TestEveryWriteOfARunHasExactlyOneSpan(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	o.verbosity = 1
	first, second, laptop := o.start("prod"), o.start("prod"), o.start("laptop", shortLease)
	for i := range 12 {
		cluster.Create(t, configMap(o.name, "object-"+strconv.Itoa(i)))
	}
	o.await("prod", 12)
	for i := range 4 {
		o.route("object-"+strconv.Itoa(i), "laptop,prod")
	}
	o.await("laptop", 4)
	laptop.cutOff.Store(true)
	o.await("prod", 12)
	o.deleteAll()
	o.await("prod", 0)
	for _, i := range []*instance{laptop, second, first} {
		i.stop()
	}

	notLease := func(r sandbox.Request) bool { return r.Resource != "leases" }
	harness.Eventually(t, "the spans match the audit log", func() error {
		var traced, audited []string
		for _, span := range o.spans.Ended() {
			if id := attributeOf(span, "k8s.audit.id"); id != "" && span.SpanKind() == trace.SpanKindClient {
				traced = append(traced, id)
			}
		}
		for _, write := range cluster.Writes(t, sandbox.Filter{User: o.name, Where: notLease}) {
			audited = append(audited, write.ID)
		}
		slices.Sort(traced)
		slices.Sort(audited)
		return equal(strings.Join(traced, " "), strings.Join(audited, " "))
	})

	spans, log := o.spans.Ended(), o.logged()
	names, transfers, count := map[trace.SpanID]string{}, map[string][]string{}, map[string]int{}
	for _, span := range spans {
		names[span.SpanContext().SpanID()] = span.Name()
	}
	for _, span := range spans {
		count[span.Name()]++
		if span.Name() == "patch configmaps" {
			count["patch under "+names[span.Parent().SpanID()]]++
			if attributeOf(span, "envshard.instance") == "" || attributeOf(span, "k8s.object.uid") == "" || attributeOf(span, "k8s.object.kind") != "ConfigMap" {
				t.Errorf("a write does not say who wrote what:\n%s", text(span))
			}
		}
		key := attributeOf(span, "envshard.transfer")
		transfers[key] = append(transfers[key], span.Name()+" by "+attributeOf(span, "deployment.environment.name"))
		if slices.Contains([]string{"claim", "handover", "takeover", "partition move", "finalize"}, span.Name()) {
			reason, id := attributeOf(span, "envshard.reason"), span.SpanContext().TraceID().String()
			if reason == "" || !slices.ContainsFunc(log, func(line string) bool {
				return strings.Contains(line, id) && strings.Contains(line, strconv.Quote(reason))
			}) {
				t.Errorf("no log line has the trace id and the reason of:\n%s", text(span))
			}
		}
	}
	for _, halves := range transfers {
		if slices.Contains(halves, "handover by prod") && slices.Contains(halves, "claim by laptop") {
			count["joined handovers"]++
		}
	}
	for name, least := range map[string]int{
		"patch under claim": 16, "patch under handover": 4, "joined handovers": 4, "patch under takeover": 4,
		"patch under reconcile": 20, "patch under finalize": 12, "partition move": 1,
	} {
		if count[name] < least {
			t.Errorf("%s: got %d, want at least %d", name, count[name], least)
		}
	}
	if count["patch under "] > 0 || count["write war"] > 0 || count["finalize"] > count["patch under finalize"] {
		t.Errorf("there is a write with no parent, a war, or a finalization that did nothing: %v", count)
	}
	t.Log(count)
}

func TestAHandoversSpanIncludesItsDrain(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	const drain = 2 * time.Second
	began, cancelled := make(chan struct{}), make(chan time.Time, 1)
	var first atomic.Bool
	o.reconciling = func(ctx context.Context, _ client.Client, _ *corev1.ConfigMap) error {
		if first.CompareAndSwap(false, true) {
			close(began)
			<-ctx.Done()
			cancelled <- time.Now()
		}
		return ctx.Err()
	}
	o.start("prod", func(_ *manager.Options, options *controller.Options) { options.DrainTimeout = drain })
	o.start("laptop")
	cluster.Create(t, configMap(o.name, "slow"))
	<-began
	routed := time.Now()
	o.route("slow", "laptop")
	drained := <-cancelled
	harness.Eventually(t, "a handover spans the drain", func() error {
		return equal(slices.ContainsFunc(o.spans.Ended(), func(span sdktrace.ReadOnlySpan) bool {
			return span.Name() == "handover" && span.StartTime().Before(drained) && span.EndTime().Sub(routed) >= drain
		}), true)
	})
}

func TestAPatchThatRemovesNothingIsNoChange(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	// The server stamps no removal, so only the version that the reconcile read can tell.
	o.reconciling = func(ctx context.Context, c client.Client, object *corev1.ConfigMap) error {
		if object.Data["poked"] == "" {
			return nil
		}
		return c.Patch(ctx, object, merge(`{"data":{"absent":null}}`))
	}
	// An informer's listeners run in no order. Here the library's hears of the poke last.
	o.start("prod", func(options *manager.Options, _ *controller.Options) {
		options.Cache.NewInformer = harness.HoldingListeners(func(object client.Object) {
			if cached, ok := object.(*corev1.ConfigMap); ok && cached.Data["poked"] != "" {
				<-t.Context().Done()
			}
		})
	})
	object := configMap(o.name, "a")
	cluster.Create(t, object)
	o.await("prod", 1)
	harness.Must(t, cluster.Client.Patch(t.Context(), object, merge(`{"data":{"poked":"yes"}}`)))
	harness.Eventually(t, "a write is found to change nothing", func() error { return o.wrote(`["data.absent"]`, "no change") })
}

func TestAnAuthorsOwnHTTPClientIsTraced(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	own, err := rest.HTTPClientFor(cluster.AsAdmin(t, o.name))
	harness.Must(t, err)
	o.start("prod", func(options *manager.Options, _ *controller.Options) { options.Client.HTTPClient = own })
	object := configMap(o.name, "a")
	object.Data = map[string]string{"any": "field"} // The server keeps no managedFields for an object that began with none.
	cluster.Create(t, object)
	// Its User-Agent, and so its field manager, is set out of our sight.
	harness.Eventually(t, "the write is found to be applied", func() error { return o.wrote(`["data.by"]`, "applied") })
}

func TestAnIdleInstanceMakesNoSpans(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	o.start("prod", func(options *manager.Options, _ *controller.Options) {
		options.LeaderElection, options.LeaderElectionID, options.LeaderElectionNamespace = true, "singletons", o.name
		options.RetryPeriod = new(time.Second)
	})
	cluster.Create(t, configMap(o.name, "idle"))
	o.await("prod", 1)
	renew := func(times float64) {
		const renewals = "envshard_lease_renewal_duration_seconds{environment=prod,result=ok}"
		before := o.series()[renewals]
		harness.Eventually(t, "the Lease is renewed", func() error { return equal(o.series()[renewals] >= before+times, true) })
	}
	renew(2)
	o.spans.Reset()
	renew(2)
	for _, span := range o.spans.Ended() {
		t.Errorf("got:\n%s", text(span))
	}
}

func TestSpansGoToTheProgramsOwnProvider(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	own := resource.NewWithAttributes(semconv.SchemaURL, semconv.ServiceName("host-program"))
	otel.SetTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithResource(own), sdktrace.WithSpanProcessor(o.spans)))
	i := o.start("prod", func(_ *manager.Options, options *controller.Options) { options.TracerProvider = nil })
	cluster.Create(t, configMap(o.name, "a"))
	o.await("prod", 1)
	i.stop()
	if !slices.ContainsFunc(o.spans.Ended(), func(span sdktrace.ReadOnlySpan) bool {
		return span.Name() == "patch configmaps" && span.Resource().SchemaURL() == semconv.SchemaURL
	}) {
		t.Errorf("no write among %d spans", len(o.spans.Ended()))
	}
}
