package marks

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"envshard.dev/envshard/internal/protocol/format"
)

var keys = format.DefaultKeys("op")

func marked() *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
		Name: "a", ResourceVersion: "1",
		Labels:      map[string]string{keys.Holder: "prod", keys.Partition: "7", "op.envshard.dev/allow": "true"},
		Annotations: map[string]string{keys.Claim: "prod/term", keys.Route: "prod"},
	}}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestHidingLeavesACachesCopyAndTheOperatorsOwnKeys(t *testing.T) {
	cached := &unstructured.Unstructured{Object: must(runtime.DefaultUnstructuredConverter.ToUnstructured(marked()))}
	shallow := &unstructured.Unstructured{Object: cached.Object}
	New(&keys, nil).Hide(shallow)
	if !maps.Equal(shallow.GetLabels(), map[string]string{"op.envshard.dev/allow": "true"}) || shallow.GetAnnotations() != nil {
		t.Errorf("it shows %v", shallow.Object)
	}
	if !maps.Equal(cached.GetLabels(), marked().Labels) {
		t.Errorf("the cache's copy is left with %v", cached.GetLabels())
	}
}

func TestAJSONPatchMeetsTheObjectThatItsAuthorSaw(t *testing.T) {
	g, object := New(&keys, nil), must(json.Marshal(marked()))
	for _, patch := range []string{
		`[{"op":"add","path":"/metadata/annotations","value":{"a":"b"}}]`,
		`[{"op":"test","path":"/metadata/annotations","value":null},{"op":"remove","path":"/metadata/labels"}]`,
		` [{"op":"copy","from":"/metadata/labels","path":"/data"}] `,
		`[{"op":"replace","path":"/metadata","value":{"name":"a"}}]`,
	} {
		var got, want corev1.ConfigMap
		_ = json.Unmarshal(must(must(jsonpatch.DecodePatch(g.around([]byte(patch), object))).Apply(object)), &got)
		_ = json.Unmarshal(must(must(jsonpatch.DecodePatch([]byte(patch))).Apply(must(json.Marshal(g.Hidden(marked()))))), &want)
		if marks, before := g.of(&got), g.of(marked()); !maps.Equal(marks.Labels, before.Labels) || !maps.Equal(marks.Annotations, before.Annotations) {
			t.Errorf("%s leaves the marks %v and %v", patch, marks.Labels, marks.Annotations)
		}
		if g.Hide(&got); got.String() != want.String() {
			t.Errorf("%s makes %s, and without marks %s", patch, &got, &want)
		}
	}
}

func TestADefaulterSeesNoMarksAndErasesNone(t *testing.T) {
	server := webhook.NewServer(webhook.Options{})
	hiding, _ := New(&keys, nil).WebhookServers(struct{ webhook.Server }{server})
	hiding.Register("/default", &admission.Webhook{Handler: admission.HandlerFunc(func(_ context.Context, r admission.Request) admission.Response {
		var object corev1.ConfigMap
		_ = json.Unmarshal(r.Object.Raw, &object)
		object.Data, object.Annotations = object.Labels, map[string]string{"defaulted": "yes"}
		return admission.PatchResponseFromRaw(r.Object.Raw, must(json.Marshal(object)))
	})})
	object := must(json.Marshal(marked()))
	review := admissionv1.AdmissionReview{Request: &admissionv1.AdmissionRequest{UID: "1", Object: runtime.RawExtension{Raw: object}}}
	review.APIVersion, review.Kind = "admission.k8s.io/v1", "AdmissionReview"
	request, reply := httptest.NewRequest(http.MethodPost, "/default", bytes.NewReader(must(json.Marshal(review)))), httptest.NewRecorder()
	request.Header.Set("Content-Type", "application/json")
	server.WebhookMux().ServeHTTP(reply, request)

	_ = json.Unmarshal(reply.Body.Bytes(), &review)
	var stored corev1.ConfigMap
	_ = json.Unmarshal(must(must(jsonpatch.DecodePatch(review.Response.Patch)).Apply(object)), &stored)
	if want := merged(marked().Annotations, map[string]string{"defaulted": "yes"}); len(stored.Data) != 1 || !maps.Equal(stored.Annotations, want) {
		t.Errorf("it stores %v, with the annotations %v", stored.Data, stored.Annotations)
	}
}

func TestAChangeOfMarksIsAnEventOnlyAfterAConflict(t *testing.T) {
	g, versions := New(&keys, nil), make(chan string, 4)
	l := &listener{guard: g, next: toolscache.ResourceEventHandlerFuncs{UpdateFunc: func(_, now any) { versions <- now.(metav1.Object).GetResourceVersion() }}}
	routed, edited := marked(), marked()
	routed.ResourceVersion, routed.Annotations[keys.Route] = "2", "laptop"
	edited.ResourceVersion, edited.Annotations["theirs"] = "3", "yes"
	if l.OnUpdate(marked(), routed); len(versions) > 0 {
		t.Fatal("a route was an event")
	}
	if g.withheld.conflicted("", "a"); <-versions != "2" {
		t.Error("the conflict brought another event")
	}
	if l.OnUpdate(routed, edited); <-versions != "3" {
		t.Error("the edit brought another event")
	}
}

func TestAWithheldEventOutlastsABurstOfOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, events := New(&keys, nil), 0
		l := &listener{guard: g, next: toolscache.ResourceEventHandlerFuncs{UpdateFunc: func(_, _ any) { events++ }}}
		for i := range 2 * maxWithheld {
			before, routed := marked(), marked()
			before.Name, routed.Name, routed.Annotations[keys.Route] = strconv.Itoa(i), strconv.Itoa(i), "laptop"
			l.OnUpdate(before, routed)
		}
		g.withheld.conflicted("", "0")
		time.Sleep(3 * conflictMemory)
		if synctest.Wait(); events != 1 {
			t.Errorf("the conflict brought %d events", events)
		}
		if left := g.withheld.objects.Len(); left != maxWithheld {
			t.Errorf("%d objects are still remembered", left)
		}
	})
}

// unreadable is an API server that answers every read with one status, and keeps the last write.
type unreadable struct {
	status  int
	written string
}

func (u *unreadable) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Method == http.MethodGet {
		return &http.Response{StatusCode: u.status, Body: http.NoBody}, nil
	}
	u.written = string(must(io.ReadAll(request.Body)))
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
}

func TestAWriteWaitsForTheReadOfItsMarks(t *testing.T) {
	for _, write := range []struct{ method, contentType, body string }{
		{http.MethodPut, "application/json", `{"metadata":{"name":"a","resourceVersion":"1"}}`},
		{http.MethodPatch, "application/merge-patch+json", `{"metadata":{"labels":null}}`},
		{http.MethodPatch, "application/json-patch+json", `[{"op":"remove","path":"/metadata/labels"}]`},
	} {
		send := func(readStatus int) (status int, written string) {
			server, request := &unreadable{status: readStatus}, httptest.NewRequest(write.method, "/api/v1/namespaces/a", strings.NewReader(write.body))
			request.Header.Set("Content-Type", write.contentType)
			response, err := New(&keys, nil).Transport(server).RoundTrip(request)
			if err != nil {
				t.Fatal(err)
			}
			defer response.Body.Close()
			return response.StatusCode, server.written
		}
		if status, written := send(http.StatusTooManyRequests); status != http.StatusTooManyRequests || written != "" {
			t.Errorf("a busy server answers %s with %d, and is sent %q", write.body, status, written)
		}
		if _, written := send(http.StatusForbidden); written != write.body {
			t.Errorf("without the right to read, %s is sent as %q", write.body, written)
		}
	}
}

func FuzzEditingNeverPanics(f *testing.F) {
	f.Add(must(json.Marshal(marked())))
	f.Add(append([]byte("k8s\x00"), must((&runtime.Unknown{Raw: must(marked().Marshal())}).Marshal())...))
	f.Add([]byte(`{"items":[{"metadata":{"labels":{"op.envshard.dev/holder":"x"}}},null],"metadata":null}`))
	g := New(&keys, nil)
	f.Fuzz(func(t *testing.T, body []byte) {
		hide := func(m *metav1.ObjectMeta) { g.Hide(m) }
		if editList(body, hide); json.Valid(body) && !json.Valid(editObject(body, hide)) {
			t.Errorf("%q is no longer JSON", body)
		}
	})
}
