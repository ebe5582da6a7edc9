package replica

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"strconv"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// StampPatch changes an object by writing a time into it.
func StampPatch(stamp time.Time) client.Patch {
	return client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"data":{"stamp":"%d"}}`, stamp.UnixNano()))
}

// Poison, as a key of an object's data, ends the process that reconciles it.
const Poison = "poison"

type queue = workqueue.TypedRateLimitingInterface[reconcile.Request]

type reconciler struct {
	config        Config
	client        client.Client
	queue         atomic.Pointer[queue]
	announcements io.Writer

	// loaded turns on Config.Wait and Config.Write.
	loaded atomic.Bool
	// seen has the objects that have been reconciled, by number.
	seen []atomic.Bool
	// See [Stats].
	reconciles, objects, reads, writes, leaseWrites, spans, work atomic.Int64
	peakHeap                                                     atomic.Uint64
	// fed is signalled when reconciles reaches goal.
	goal atomic.Int64
	fed  chan struct{}
}

func (r *reconciler) newObject() client.Object {
	if r.config.Pods {
		return &corev1.Pod{}
	}
	return &corev1.ConfigMap{}
}

func (r *reconciler) Reconcile(ctx context.Context, request reconcile.Request) (result reconcile.Result, err error) {
	object := r.newObject()
	if err := r.client.Get(ctx, request.NamespacedName, object); err != nil {
		return result, client.IgnoreNotFound(err)
	}
	if m, ok := object.(*corev1.ConfigMap); ok && m.Data[Poison] != "" {
		os.Exit(1)
	}
	switch {
	case request.Name == "kube-root-ca.crt":
		return result, nil // A whole cluster puts it in every namespace.
	case r.config.Announce:
		fmt.Fprintln(r.announcements, time.Now().UnixNano(), request.Name, cmp.Or(object.(*corev1.ConfigMap).Data["stamp"], "0"))
	case r.config.StampOnce && object.(*corev1.ConfigMap).Data["stamp"] == "":
		return result, client.IgnoreNotFound(r.client.Patch(ctx, object, StampPatch(time.Now())))
	case !r.loaded.Load():
	case r.config.Zipf > 0:
		result.RequeueAfter = r.workByZipf(request.Name)
	case r.config.Wait > 0:
		time.Sleep(r.config.Wait)
		result.RequeueAfter = time.Nanosecond
	case r.config.Write:
		if err := r.client.Patch(ctx, object, StampPatch(time.Now())); err != nil {
			return result, err
		}
	}
	if number, err := strconv.Atoi(request.Name); err == nil && !r.seen[number].Swap(true) {
		r.objects.Add(1)
	}
	if r.reconciles.Add(1) == r.goal.Load() {
		r.fed <- struct{}{}
	}
	return result, nil
}

// workByZipf returns when the object is due again.
func (r *reconciler) workByZipf(name string) time.Duration {
	const work = 10 * time.Millisecond
	began := time.Now()
	time.Sleep(work)
	r.work.Add(int64(time.Since(began)))
	number, _ := strconv.Atoi(name)
	harmonic := math.Log(float64(r.config.Objects)) + 0.5772
	busy := min(0.9, r.config.Zipf/harmonic/float64(number+1))
	return 1 + time.Duration(rand.ExpFloat64()*float64(work)*(1/busy-1))
}

func (r *reconciler) keepQueue(_ context.Context, q queue) error {
	r.queue.Store(&q)
	return nil
}

func (r *reconciler) requests() []reconcile.Request {
	requests := make([]reconcile.Request, r.config.Objects)
	for i := range requests {
		requests[i].Namespace, requests[i].Name = r.config.Namespace, strconv.Itoa(i)
	}
	return requests
}

// load starts the endless work on all objects at once. Had it begun with their
// first reconciles, which have a low priority, a few would starve the rest.
func (r *reconciler) load() {
	if q := r.queue.Load(); q != nil && !r.loaded.Swap(true) { // A standby has no queue.
		for _, request := range r.requests() {
			(*q).Add(request)
		}
	}
}

// feed puts every object in the queue and waits for its reconcile, many times over.
func (r *reconciler) feed(times int) {
	q, requests := *r.queue.Load(), r.requests()
	for range times {
		r.goal.Store(r.reconciles.Load() + int64(len(requests)))
		for _, request := range requests {
			q.Add(request)
		}
		<-r.fed
	}
}

func (r *reconciler) forget() {
	for i := range r.seen {
		if r.seen[i].Swap(false) {
			r.objects.Add(-1)
		}
	}
}
