package telemetry

import (
	"context"
	"fmt"
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"
	"k8s.io/apimachinery/pkg/runtime"

	"envshard.dev/envshard/internal/telemetry/attr"
	"envshard.dev/envshard/internal/telemetry/served"
	"envshard.dev/envshard/internal/telemetry/war"
)

const scopeName = "envshard.dev/envshard"

// Config configures a [Recorder]. Its zero value works.
type Config struct {
	// Operator and Environment go on every span and metric.
	Operator, Environment string
	// TracerProvider defaults to the global one.
	TracerProvider trace.TracerProvider
	// MeterProvider defaults to the one that serves on controller-runtime's /metrics.
	MeterProvider metric.MeterProvider
	// Logger is used where a context carries none.
	Logger logr.Logger

	// State is read whenever metrics are collected.
	State func() State
	// Cached returns a cache's copy of an object, or nil. With it, the span of an update can name the fields that change.
	Cached func(Object) runtime.Object
	// OnWar is called when a war is found, and every five minutes while it lasts.
	// A write waits for it, so it must not block.
	OnWar func(War)
	// OnWarEnd is called when nothing has been undone for 30 seconds. It is not
	// called for an object that was forgotten before that.
	OnWarEnd func(War)
	// OnWrite is called with the context of each write that was not fenced, as it ends.
	// It must not block.
	OnWrite func(ctx context.Context, object Object, conflict bool)
}

// A Recorder records what one instance does. It is safe for concurrent use.
type Recorder struct {
	config   Config
	instance atomic.Pointer[string]
	tracer   trace.Tracer
	metrics  *metrics
	// seed keys every hash of a value, so that none can be looked up or compared outside this process.
	seed maphash.Seed
	wars *war.Detector
	// kinds maps a resource to its kind, for the replies that do not give it.
	kinds     sync.Map
	ownWrites ownWrites
	steps     tally
}

// New returns a Recorder. Close it when the instance stops.
func New(config Config) (*Recorder, error) {
	if config.TracerProvider == nil {
		config.TracerProvider = otel.GetTracerProvider()
	}
	var err error
	if config.MeterProvider == nil {
		if config.MeterProvider, err = served.Provider(); err != nil {
			return nil, err
		}
	}
	r := &Recorder{config: config, tracer: config.TracerProvider.Tracer(scopeName), seed: maphash.MakeSeed()}
	r.SetInstance("")
	r.ownWrites, r.steps.log = newOwnWrites(), config.Logger
	r.wars = war.New(r.seed, r.warEnded)
	if r.metrics, err = newMetrics(config, &r.instance, r.wars); err != nil {
		return nil, fmt.Errorf("cannot create envshard's metrics: %w", err)
	}
	return r, nil
}

// Close withdraws the instance's gauges and forgets its wars. It leaves the providers running.
func (r *Recorder) Close() {
	if err := r.metrics.gauges.Unregister(); err != nil {
		otel.Handle(err)
	}
	r.wars.Close()
	r.steps.flush(true)
}

// SetInstance gives the identity that spans and the metric envshard.instance.info carry from now on.
func (r *Recorder) SetInstance(id string) { r.instance.Store(&id) }

// Renewed records one attempt to renew the instance's Lease. It makes no span.
func (r *Recorder) Renewed(took time.Duration, err error) {
	r.metrics.renewals.Record(context.Background(), took.Seconds(), r.metrics.with(result(err)))
}

// Problem counts a Lease or claim that cannot be used. The reason becomes
// a label, so it must be one of a few constants.
func (r *Recorder) Problem(reason string) {
	r.metrics.unusable.Add(context.Background(), 1, r.metrics.with(attr.LabelReason.String(reason)))
}

// Wars counts the write wars that are going on.
func (r *Recorder) Wars() int { return len(r.wars.Wars()) }

// Forget drops what is remembered of the writes made for an object, its
// children's included. Call it when the object is no longer this instance's.
func (r *Recorder) Forget(object Object) { r.wars.Forget(object.owner()) }
