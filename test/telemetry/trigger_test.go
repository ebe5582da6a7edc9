package telemetry

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.opentelemetry.io/otel/attribute"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace/noop"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"envshard.dev/envshard/controller"
	"envshard.dev/envshard/controller/informerpool"
	"envshard.dev/envshard/test/internal/harness"
)

// triggersOf returns each trigger of a span as "reason|inferred|object|paths|managers", less any bars at the end.
func triggersOf(span sdktrace.ReadOnlySpan) (all []string) {
	lists := [][]attribute.KeyValue{span.Attributes()}
	for _, event := range span.Events() {
		lists = append(lists, event.Attributes)
	}
	for _, list := range lists {
		set, parts := attribute.NewSet(slices.Clone(list)...), make([]string, 5)
		for i, suffix := range []attribute.Key{"", ".inferred", ".object", ".paths", ".managers"} {
			if value, ok := set.Value("envshard.trigger" + suffix); ok {
				parts[i] = value.Emit()
			}
		}
		all = append(all, strings.TrimRight(strings.Join(parts, "|"), "|"))
	}
	return all
}

// awaitTrigger returns a reconcile that has a trigger, in which NS stands for the namespace.
func (o *operator) awaitTrigger(want string) (found sdktrace.ReadOnlySpan) {
	o.t.Helper()
	want = strings.ReplaceAll(want, "NS", o.name)
	harness.Eventually(o.t, "a reconcile for "+want, func() error {
		var seen []string
		for _, span := range o.spans.Ended() {
			if span.Name() == "reconcile" {
				if seen = append(seen, triggersOf(span)...); slices.Contains(triggersOf(span), want) {
					found = span
					return nil
				}
			}
		}
		return harness.Expect(false, "there are %q", seen)
	})
	return found
}

// expectCause checks which writes a reconcile is linked to.
func (o *operator) expectCause(reconcile sdktrace.ReadOnlySpan, write string, want bool) {
	o.t.Helper()
	linked := slices.ContainsFunc(o.spans.Ended(), func(span sdktrace.ReadOnlySpan) bool {
		return span.Name()+attributeOf(span, "envshard.write.paths") == write &&
			slices.ContainsFunc(reconcile.Links(), func(link sdktrace.Link) bool { return link.SpanContext.Equal(span.SpanContext()) })
	})
	if linked != want {
		o.t.Errorf("linked to %s: %t, in\n%s", write, linked, text(reconcile))
	}
}

func (o *operator) edit(object client.Object, patch string) {
	o.t.Helper()
	harness.Must(o.t, cluster.Client.Patch(o.t.Context(), object, merge(patch), client.FieldOwner("editor")))
}

type work = func(context.Context) (reconcile.Result, error)

func TestEachKindOfTriggerIsOnItsSpan(t *testing.T) {
	t.Parallel()
	for _, priorities := range []bool{true, false} {
		t.Run("priority queue "+strconv.FormatBool(priorities), func(t *testing.T) {
			t.Parallel()
			eachKindOfTrigger(t, priorities)
		})
	}
}

func eachKindOfTrigger(t *testing.T, priorities bool) {
	o := newOperator(t)
	object := configMap(o.name, "a")
	object.Data = map[string]string{"any": "field"}
	local := make(chan event.GenericEvent)
	var next atomic.Pointer[work]
	var pool *informerpool.Pool
	o.setup = func(mgr manager.Manager) (err error) {
		if pool, err = informerpool.New(mgr, informerpool.Options{}); err != nil {
			return err
		}
		b := builder.ControllerManagedBy(mgr).For(&corev1.ConfigMap{}).Owns(&corev1.Secret{}).
			WatchesRawSource(source.Channel(local, &handler.EnqueueRequestForObject{})).
			WatchesRawSource(source.Kind(mgr.GetCache(), &corev1.ServiceAccount{}, handler.TypedEnqueueRequestsFromMapFunc(func(context.Context, *corev1.ServiceAccount) []reconcile.Request {
				return []reconcile.Request{{NamespacedName: client.ObjectKey{Namespace: o.name, Name: "a"}}}
			})))
		return controller.Complete(mgr, b, &corev1.ConfigMap{}, reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
			log.FromContext(ctx).Info("At work")
			if do := next.Swap(nil); do != nil {
				return (*do)(ctx)
			}
			return reconcile.Result{}, nil
		}))
	}
	c := o.start("prod", func(options *manager.Options, _ *controller.Options) {
		options.Controller.UsePriorityQueue = &priorities
	}).client
	once := func(do work) {
		next.Store(&do)
		local <- event.GenericEvent{Object: object}
	}
	cluster.Create(t, object)
	if first := o.awaitTrigger("acquired"); attributeOf(first, "envshard.trigger") != "acquired" {
		t.Errorf("the first reconcile has %q", triggersOf(first))
	}

	o.edit(object, `{"data":{"any":null,"token":"hunter2"},"metadata":{"labels":{"a":"hunter2"}}}`)
	edited := o.awaitTrigger(`object changed||ConfigMap NS/a|["data.any","data.token","metadata.labels.a"]|["editor"]`)

	once(func(context.Context) (reconcile.Result, error) {
		return reconcile.Result{RequeueAfter: time.Millisecond}, nil
	})
	o.awaitTrigger("timer")
	once(func(context.Context) (reconcile.Result, error) { return reconcile.Result{}, errors.New("no luck") })
	o.awaitTrigger("retry")
	o.awaitTrigger("source")

	once(func(ctx context.Context) (reconcile.Result, error) {
		return reconcile.Result{}, c.Patch(ctx, configMap(o.name, "a"), merge(`{"data":{"ours":"yes"}}`), client.FieldOwner("us"))
	})
	o.expectCause(o.awaitTrigger(`object changed||ConfigMap NS/a|["data.ours"]|["us"]`), `patch configmaps["data.ours"]`, true)

	child := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: o.name, Name: "child"}}
	harness.Must(t, controllerutil.SetControllerReference(object, child, cluster.Scheme))
	once(func(ctx context.Context) (reconcile.Result, error) {
		return reconcile.Result{}, c.Create(ctx, child.DeepCopy())
	})
	o.expectCause(o.awaitTrigger("child added||Secret NS/child"), "create secrets", true)
	o.edit(child, `{"data":{"token":"aHVudGVyMg=="}}`)
	o.expectCause(o.awaitTrigger(`child changed||Secret NS/child|["data.token"]|["editor"]`), "create secrets", false)
	once(func(ctx context.Context) (reconcile.Result, error) { return reconcile.Result{}, c.Delete(ctx, child) })
	o.expectCause(o.awaitTrigger("child removed||Secret NS/child"), "delete secrets", true)

	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: o.name, Name: "other", Labels: map[string]string{"a": "b"}}}
	cluster.Create(t, account)
	o.awaitTrigger("watched object added|true|ServiceAccount NS/other")
	o.edit(account, `{"automountServiceAccountToken":false}`)
	o.awaitTrigger(`watched object changed|true|ServiceAccount NS/other|["automountServiceAccountToken"]|["editor"]`)

	watching := make(chan error)
	once(func(ctx context.Context) (reconcile.Result, error) {
		watched, err := pool.Watch(ctx, informerpool.Target{Kind: corev1.SchemeGroupVersion.WithKind("LimitRange"), Namespace: o.name, Name: "pooled"})
		if err == nil {
			err = client.IgnoreNotFound(watched.Get(ctx, client.ObjectKey{Namespace: o.name, Name: "pooled"}, &corev1.LimitRange{}))
		}
		watching <- err
		return reconcile.Result{}, nil
	})
	harness.Must(t, <-watching)
	cluster.Create(t, &corev1.LimitRange{ObjectMeta: metav1.ObjectMeta{Namespace: o.name, Name: "pooled"}})
	o.awaitTrigger("pooled object changed")

	harness.Must(t, cluster.Client.Delete(t.Context(), object))
	o.awaitTrigger("object removed||ConfigMap NS/a")

	o.awaitLog(`"At work"`, edited.SpanContext().TraceID().String(), `"trigger":"`+attributeOf(edited, "envshard.trigger")+`"`)
	o.awaitLog(`"At work"`, `"trigger":"child changed"`, `"triggerObject":"Secret `+o.name+`/child"`, `"triggerPaths":["data.token"]`, `"triggerManagers":["editor"]`)
	o.awaitLog(`"Reconciler error"`, "no luck (traceID ")
	all := o.logged()
	for _, span := range o.spans.Ended() {
		all = append(all, text(span))
	}
	if i := slices.IndexFunc(all, func(s string) bool { return strings.Contains(s, "hunter2") || strings.Contains(s, "aHVudGVyMg") }); i >= 0 {
		t.Errorf("a value is shown: %s", all[i])
	}
}

func TestAChannelsRequestHasItsSourceAsTriggerAndIsResumedAfterAPause(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	o.verbosity = 1
	object, requests := configMap(o.name, "a"), make(chan event.GenericEvent)
	o.setup = func(mgr manager.Manager) error {
		b := builder.ControllerManagedBy(mgr).Named("channel").WatchesRawSource(source.Channel(requests, &handler.EnqueueRequestForObject{}))
		return controller.Complete(mgr, b, &corev1.ConfigMap{}, reconcile.Func(func(context.Context, reconcile.Request) (reconcile.Result, error) { return reconcile.Result{}, nil }))
	}
	cluster.Create(t, object)
	o.start("prod")
	requests <- event.GenericEvent{Object: object}
	o.awaitTrigger("acquired")
	requests <- event.GenericEvent{Object: object}
	o.awaitTrigger("source")

	putOff := func() int { return strings.Count(strings.Join(o.logged(), ""), "Putting a reconcile off") }
	o.edit(object, `{"metadata":{"annotations":{"`+o.key("paused")+`":"true"}}}`)
	o.awaitSeries("envshard_objects_paused{environment=prod,kind=ConfigMap,reason=Paused}", 1)
	before := putOff()
	requests <- event.GenericEvent{Object: object}
	harness.Eventually(t, "the request to be put off", func() error { return equal(putOff() > before, true) })
	o.edit(object, `{"metadata":{"annotations":{"`+o.key("paused")+`":null}}}`)
	o.awaitTrigger("resumed")
}

func TestAChannelsRequestIsForwardedToTheOwner(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	var channels []chan event.GenericEvent
	o.setup = func(mgr manager.Manager) error {
		channels = append(channels, make(chan event.GenericEvent))
		b := builder.ControllerManagedBy(mgr).For(&corev1.ConfigMap{}).WatchesRawSource(source.Channel(channels[len(channels)-1], &handler.EnqueueRequestForObject{}))
		return controller.Complete(mgr, b, &corev1.ConfigMap{}, reconcile.Func(func(context.Context, reconcile.Request) (reconcile.Result, error) { return reconcile.Result{}, nil }))
	}
	object := configMap(o.name, "a")
	cluster.Create(t, object)
	o.start("prod")
	o.awaitTrigger("acquired")
	o.start("laptop")
	o.awaitSeries("envshard_partitions{environment=laptop}", 256)
	channels[1] <- event.GenericEvent{Object: object}
	o.awaitTrigger("forwarded")
}

func TestAResyncIsOnItsSpan(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	o.start("prod", func(options *manager.Options, _ *controller.Options) { options.Cache.SyncPeriod = new(time.Second) })
	cluster.Create(t, configMap(o.name, "a"))
	o.awaitTrigger("object resynced||ConfigMap NS/a")
}

func TestAnObjectThatMovesIsAcquiredAndSoIsItsFollower(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	idle := reconcile.Func(func(context.Context, reconcile.Request) (reconcile.Result, error) { return reconcile.Result{}, nil })
	o.setup = func(mgr manager.Manager) error {
		return errors.Join(controller.Complete(mgr, builder.ControllerManagedBy(mgr).For(&corev1.ConfigMap{}), &corev1.ConfigMap{}, idle),
			controller.Complete(mgr, builder.ControllerManagedBy(mgr).For(&corev1.Secret{}), &corev1.Secret{}, idle, controller.Follows(&corev1.ConfigMap{}, nil)))
	}
	o.start("prod")
	root, follower := configMap(o.name, "root"), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: o.name, Name: "follower"}}
	cluster.Create(t, root)
	o.awaitTrigger("acquired")
	harness.Must(t, controllerutil.SetControllerReference(root, follower, cluster.Scheme))
	cluster.Create(t, follower)
	o.awaitTrigger("object added||Secret NS/follower")

	o.start("laptop")
	o.route("root", "laptop")
	for _, want := range []string{"ConfigMap acquired", "Secret acquired|true"} {
		harness.Eventually(t, want, func() error {
			return equal(slices.ContainsFunc(o.spans.Ended(), func(span sdktrace.ReadOnlySpan) bool {
				kind, trigger, _ := strings.Cut(want, " ")
				return attributeOf(span, "deployment.environment.name") == "laptop" && attributeOf(span, "k8s.object.kind") == kind && slices.Contains(triggersOf(span), trigger)
			}), true)
		})
	}
}

func TestTheLoggerHasTheTriggerWithSpansOff(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	o.verbosity = 1
	o.reconciling = func(ctx context.Context, _ client.Client, _ *corev1.ConfigMap) error {
		log.FromContext(ctx).Info("At work")
		return nil
	}
	o.start("prod", func(_ *manager.Options, options *controller.Options) {
		options.TracerProvider = noop.NewTracerProvider()
	})
	object := configMap(o.name, "a")
	object.Data = map[string]string{"any": "field"}
	cluster.Create(t, object)
	o.awaitLog(`"At work"`, `"trigger":"acquired"`)
	o.awaitLog(`"At work"`, `"trigger":"object changed"`, `"triggerObject":"ConfigMap `+o.name+`/a"`, `"triggerPaths":[`)
}
