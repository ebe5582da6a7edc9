package trigger

import (
	"context"
	"io"
	"testing"

	"github.com/go-logr/logr"
	"go.opentelemetry.io/otel/trace/noop"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"envshard.dev/envshard/internal/telemetry"
)

// BenchmarkEventToReconcile takes one change through a real queue, with spans off.
func BenchmarkEventToReconcile(b *testing.B) {
	recorder, err := telemetry.New(telemetry.Config{TracerProvider: noop.NewTracerProvider()})
	if err != nil {
		b.Fatal(err)
	}
	defer recorder.Close()
	base := logr.NewContext(context.Background(), zap.New(zap.WriteTo(io.Discard)))
	before, after := object("a", "1"), object("a", "2")
	for _, name := range []string{"bare", "trigger", "trigger and logger"} {
		b.Run(name, func(b *testing.B) {
			l := &Ledger{Kind: kind.GroupKind()}
			var q Queue = priorityqueue.New[reconcile.Request]("")
			defer q.ShutDown()
			var handler toolscache.ResourceEventHandler = toolscache.ResourceEventHandlerFuncs{UpdateFunc: func(_, _ any) { q.Add(request) }}
			if name != "bare" {
				q, handler = l.Wrap(q, nil), listener{l, &kind, handler}
			}
			b.ReportAllocs()
			for b.Loop() {
				handler.OnUpdate(before, after)
				taken, _ := q.Get()
				ctx, span := recorder.Reconcile(base, "configmap", telemetry.Object{})
				if name != "bare" {
					triggers, _ := l.Take(taken.NamespacedName)
					ctx = recorder.Triggered(ctx, triggers)
				}
				if name == "trigger and logger" {
					logr.FromContextOrDiscard(ctx)
				}
				span.End(nil)
				q.Done(taken)
			}
		})
	}
}
