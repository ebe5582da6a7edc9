package replica

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"runtime/pprof"
	"strconv"
	"strings"
	"syscall"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/trace"
)

// Stats is the answer to a GET on the control address. Some paths act first:
//
//	/feed/N  reconcile every object N times
//	/load    begin Config.Wait or Config.Write
//	/forget  count Objects from zero
//	/heap    collect garbage
type Stats struct {
	At time.Time
	// Objects counts the different objects among Reconciles.
	Reconciles, Objects int64
	// Reads and Writes are the API requests for anything but Leases.
	Reads, Writes, LeaseWrites int64
	// Spans counts those that the collector accepted.
	Spans int64
	// Work is the time spent in the reconciles of Config.Zipf.
	CPU, Work time.Duration
	// Heap is what the last collection found live, and PeakHeap the most that
	// any has found since the last /heap.
	Heap, PeakHeap uint64
}

// instrument starts everything that measures the process.
func (r *reconciler) instrument(ctx context.Context) (stop func(), err error) {
	if r.announcements = os.Stdout; r.config.AnnounceTo != "" {
		if r.announcements, err = net.Dial("tcp", r.config.AnnounceTo); err != nil {
			return nil, err
		}
		host, _ := os.Hostname()
		fmt.Fprintln(r.announcements, host)
	}
	if r.config.Collector != "" {
		exporter, err := otlptracehttp.New(ctx, otlptracehttp.WithEndpointURL(r.config.Collector))
		if err != nil {
			return nil, err
		}
		// Blocking, because a span that is dropped would be a span for free.
		otel.SetTracerProvider(trace.NewTracerProvider(trace.WithBatcher(countingExporter{exporter, r}, trace.WithBlocking())))
	}
	if r.config.WatchHeap {
		debug.SetGCPercent(10)
		go func() {
			for range time.Tick(5 * time.Millisecond) {
				r.peakHeap.Store(max(r.peakHeap.Load(), liveHeap()))
			}
		}()
	}
	listener, err := net.Listen("tcp", r.config.Control)
	if err != nil {
		return nil, err
	}
	go func() { _ = http.Serve(listener, http.HandlerFunc(r.serve)) }()
	if r.config.Profile == "" {
		return func() {}, nil
	}
	runtime.MemProfileRate = 16 << 10
	profile, err := os.Create(r.config.Profile + ".cpu")
	if err != nil {
		return nil, err
	}
	return pprof.StopCPUProfile, pprof.StartCPUProfile(profile)
}

func (r *reconciler) serve(w http.ResponseWriter, request *http.Request) {
	if times, err := strconv.Atoi(strings.TrimPrefix(request.URL.Path, "/feed/")); err == nil {
		r.feed(times)
	}
	peak := r.peakHeap.Load()
	switch request.URL.Path {
	case "/load":
		r.load()
	case "/forget":
		r.forget()
	case "/heap":
		runtime.GC()
		runtime.GC() // A sync.Pool takes two to empty.
		r.peakHeap.Store(0)
		if err := r.profileHeap(); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
	}
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // It fails only for bad arguments.
	_ = json.NewEncoder(w).Encode(Stats{
		At: time.Now(), Reconciles: r.reconciles.Load(), Objects: r.objects.Load(),
		Reads: r.reads.Load(), Writes: r.writes.Load(), LeaseWrites: r.leaseWrites.Load(), Spans: r.spans.Load(),
		CPU: time.Duration(usage.Utime.Nano() + usage.Stime.Nano()), Work: time.Duration(r.work.Load()), Heap: liveHeap(), PeakHeap: peak,
	})
}

func (r *reconciler) profileHeap() error {
	if r.config.Profile == "" {
		return nil
	}
	profile, err := os.Create(r.config.Profile + ".heap")
	if err != nil {
		return err
	}
	return errors.Join(pprof.WriteHeapProfile(profile), profile.Close())
}

func liveHeap() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

// count wraps the transport under all of the process's clients.
func (r *reconciler) count(next http.RoundTripper) http.RoundTripper {
	return countingTransport{next, r}
}

type countingTransport struct {
	next   http.RoundTripper
	counts *reconciler
}

func (t countingTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	switch lease, read := strings.Contains(request.URL.Path, "/leases"), request.Method == http.MethodGet; {
	case lease && !read:
		defer t.counts.leaseWrites.Add(1)
	case lease:
	case read:
		t.counts.reads.Add(1)
	default:
		t.counts.writes.Add(1)
	}
	return t.next.RoundTrip(request)
}

type countingExporter struct {
	trace.SpanExporter
	counts *reconciler
}

func (e countingExporter) ExportSpans(ctx context.Context, spans []trace.ReadOnlySpan) error {
	err := e.SpanExporter.ExportSpans(ctx, spans)
	if err == nil {
		e.counts.spans.Add(int64(len(spans)))
	}
	return err
}
