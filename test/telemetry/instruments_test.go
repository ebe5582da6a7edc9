package telemetry

import (
	"strings"
	"testing"

	"github.com/prometheus/otlptranslator"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"envshard.dev/envshard/controller"
	"envshard.dev/envshard/internal/courier"
	"envshard.dev/envshard/test/internal/harness"
)

// courier uses every part of the library, so building its manager makes every instrument.
func TestThePageListsEveryMetric(t *testing.T) {
	t.Parallel()
	var made []string
	note := func(i sdkmetric.Instrument) (sdkmetric.Stream, bool) {
		kind, as := "gauge", otlptranslator.MetricType(otlptranslator.MetricTypeGauge)
		switch i.Kind {
		case sdkmetric.InstrumentKindCounter, sdkmetric.InstrumentKindObservableCounter:
			kind, as = "counter", otlptranslator.MetricTypeMonotonicCounter
		case sdkmetric.InstrumentKindHistogram:
			kind, as = "histogram", otlptranslator.MetricTypeHistogram
		default:
		}
		namer := otlptranslator.NewMetricNamer("", otlptranslator.UnderscoreEscapingWithSuffixes)
		served, err := namer.Build(otlptranslator.Metric{Name: i.Name, Unit: i.Unit, Type: as})
		harness.Must(t, err)
		made = append(made, "`"+served+"` `"+i.Name+"` "+kind)
		return sdkmetric.Stream{}, false
	}
	namespace := cluster.Namespace(t)
	_, err := courier.NewManager(t.Context(), cluster.Config(), courier.Options{
		Manager: manager.Options{Metrics: server.Options{BindAddress: "0"}, Controller: config.Controller{SkipNameValidation: new(true)}},
		Envshard: controller.Options{
			Operator: namespace, Environment: "prod", DefaultEnvironment: "prod", LeaseNamespace: namespace,
			MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewManualReader()), sdkmetric.WithView(note)),
		},
	})
	harness.Must(t, err)

	var listed []string
	for _, row := range readPage(t).rows("Metrics") {
		listed = append(listed, strings.Join(strings.Fields(strings.Join(row[:3], " ")), " "))
	}
	expectDocumented(t, "metrics", made, listed)
}
