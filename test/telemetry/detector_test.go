package telemetry

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/test/internal/harness"
)

// A way sets data.color of a ConfigMap to blue, and data.count to something new.
type way func(w *writer, object *corev1.ConfigMap, count string) error

func waysToWrite() map[string]way {
	return map[string]way{
		"update": func(w *writer, object *corev1.ConfigMap, count string) error {
			if err := w.Get(w.ctx, client.ObjectKeyFromObject(object), object); err != nil {
				return err
			}
			object.Data["color"], object.Data["count"] = "blue", count
			return w.Update(w.ctx, object)
		},
		"merge": func(w *writer, object *corev1.ConfigMap, count string) error {
			return w.Patch(w.ctx, object, merge(`{"data":{"color":"blue","count":"`+count+`"}}`))
		},
		"strategic": func(w *writer, object *corev1.ConfigMap, count string) error {
			return w.Patch(w.ctx, object, client.RawPatch(types.StrategicMergePatchType, []byte(`{"data":{"color":"blue","count":"`+count+`"}}`)))
		},
		"json": func(w *writer, object *corev1.ConfigMap, count string) error {
			return w.Patch(w.ctx, object, jsonPatch(`[{"op":"add","path":"/data/color","value":"blue"},{"op":"add","path":"/data/count","value":"`+count+`"}]`))
		},
		"apply": func(w *writer, object *corev1.ConfigMap, count string) error {
			desired := applycorev1.ConfigMap(object.Name, object.Namespace).WithData(map[string]string{"color": "blue", "count": count})
			return w.Apply(w.ctx, desired, client.FieldOwner("writer"), client.ForceOwnership)
		},
	}
}

func expectWar(t *testing.T, w *writer, object client.Object, want string) {
	t.Helper()
	wars := w.found()
	if len(wars) != 1 {
		t.Fatalf("got the wars %v", wars)
	}
	war := wars[0]
	if got := fmt.Sprintf("%s %s by %q", war.Object.Kind, war.Field, war.Rival); got != want || war.Object.Name != object.GetName() || war.Object.UID == "" {
		t.Errorf("got %s on %+v, want %s", got, war.Object, want)
	}
	if !slices.ContainsFunc(w.spans.Ended(), func(span sdktrace.ReadOnlySpan) bool {
		return len(span.Events()) == 1 && strings.Contains(text(span), "envshard.war.field="+war.Field)
	}) {
		t.Error("no write has the war as an event")
	}
}

func TestAWarIsNamedHoweverWeWrite(t *testing.T) {
	t.Parallel()
	for name, write := range waysToWrite() {
		for undo, rival := range map[string]string{`"red"`: "painter", "null": ""} {
			t.Run(name+"-"+rival, func(t *testing.T) {
				t.Parallel()
				w := newWriter(t)
				object := configMap(w.namespace, "child")
				object.Data = map[string]string{"other": "x"}
				cluster.Create(t, object)
				for i := range 5 {
					harness.Must(t, cluster.Client.Patch(t.Context(), object, merge(`{"data":{"color":`+undo+`}}`), client.FieldOwner("painter")))
					harness.Must(t, write(w, object, strconv.Itoa(i)))
				}
				expectWar(t, w, object, fmt.Sprintf("ConfigMap data.color by %q", rival))
			})
		}
	}
}

func TestAWarOverASecretIsNamedHoweverEitherSideSpellsIt(t *testing.T) {
	t.Parallel()
	spellings := map[string]func(ctx context.Context, c client.Client, secret *corev1.Secret, manager string) error{
		"data": func(ctx context.Context, c client.Client, secret *corev1.Secret, manager string) error {
			secret.Data = map[string][]byte{"token": []byte(manager)}
			return c.Update(ctx, secret, client.FieldOwner(manager))
		},
		"patch": func(ctx context.Context, c client.Client, secret *corev1.Secret, manager string) error {
			return c.Patch(ctx, secret, merge(`{"stringData":{"token":"`+manager+`"}}`), client.FieldOwner(manager))
		},
		"apply": func(ctx context.Context, c client.Client, secret *corev1.Secret, manager string) error {
			desired := applycorev1.Secret(secret.Name, secret.Namespace).WithStringData(map[string]string{"token": manager})
			if err := c.Apply(ctx, desired, client.FieldOwner(manager), client.ForceOwnership); err != nil {
				return err
			}
			secret.ResourceVersion = *desired.ResourceVersion
			return nil
		},
	}
	for ours, write := range spellings {
		for theirs, undo := range spellings {
			t.Run(ours+"-"+theirs, func(t *testing.T) {
				t.Parallel()
				w := newWriter(t)
				secret := &corev1.Secret{ObjectMeta: allowed(w.namespace, "child"), Data: map[string][]byte{"token": []byte("writer")}}
				harness.Must(t, w.Create(w.ctx, secret))
				for range 5 {
					harness.Must(t, undo(t.Context(), cluster.Client, secret, "forger"))
					harness.Must(t, write(w.ctx, w, secret, "writer"))
				}
				expectWar(t, w, secret, `Secret data.token by "forger"`)
			})
		}
	}
}

func TestAWarOverAConditionIsNamed(t *testing.T) {
	t.Parallel()
	w := newWriter(t)
	object := token(w.namespace, "ci")
	cluster.Create(t, object)
	ready := func(status string) client.Patch {
		return merge(`{"status":{"conditions":[{"type":"Ready","status":"` + status + `","reason":"Test","message":"","lastTransitionTime":"2020-01-01T00:00:00Z"}]}}`)
	}
	for range 5 {
		harness.Must(t, cluster.Client.Status().Patch(t.Context(), object, ready("False"), client.FieldOwner("doubter")))
		harness.Must(t, w.Status().Patch(w.ctx, object, ready("True")))
	}
	expectWar(t, w, object, `Token status.conditions[type=Ready].status by "doubter"`)
}

func TestDeletingWhatWeCreateIsAWarUnlessWeDoIt(t *testing.T) {
	t.Parallel()
	w := newWriter(t)
	for range 4 {
		for name, deleter := range map[string]client.Client{"ours": w, "theirs": cluster.Client} {
			harness.Must(t, w.Create(w.ctx, configMap(w.namespace, name)))
			harness.Must(t, deleter.Delete(w.ctx, configMap(w.namespace, name)))
		}
	}
	expectWar(t, w, configMap(w.namespace, "theirs"), `ConfigMap (whole object) by ""`)
}

func TestABusyObjectWithNoRivalIsNoWar(t *testing.T) {
	t.Parallel()
	for name, write := range waysToWrite() {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWriter(t)
			object := configMap(w.namespace, "busy")
			object.Data = map[string]string{"other": "x"}
			cluster.Create(t, object)

			// A neighbour flips fields of its own between our look and our write, every time.
			flips := 0
			flip := func() {
				flips++
				patch := []string{`{"data":{"other":"y"},"metadata":{"finalizers":["example.com/a"]}}`, `{"data":{"other":"x"},"metadata":{"finalizers":null}}`}[flips%2]
				harness.Must(t, cluster.Client.Patch(t.Context(), configMap(w.namespace, "busy"), merge(patch)))
			}
			if name != "update" { // It would only ever conflict.
				w.beforeWrite = flip
			}
			for i := range 20 {
				flip()
				harness.Must(t, write(w, object, strconv.Itoa(i/2%2)))
			}
			if wars := w.found(); len(wars) > 0 {
				t.Errorf("got %v", wars)
			}
		})
	}
}
