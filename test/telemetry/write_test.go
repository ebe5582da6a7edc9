package telemetry

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"go.opentelemetry.io/otel/attribute"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/internal/sandbox"
	"envshard.dev/envshard/internal/telemetry"
	"envshard.dev/envshard/test/internal/harness"
)

func TestEachKindOfWriteIsDescribed(t *testing.T) {
	t.Parallel()
	w := newWriter(t)
	const value = "hunter2"
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: w.namespace, GenerateName: "s-"}, StringData: map[string]string{"token": value}}
	var stale *corev1.Secret
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: w.namespace, Name: "builder"}}
	custom, request := token(w.namespace, "ci"), &authenticationv1.TokenRequest{}
	cluster.Create(t, account, custom)
	partial := &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ServiceAccount"}, ObjectMeta: account.ObjectMeta}
	apply := func() error {
		return w.Apply(w.ctx, applycorev1.Secret(secret.Name, w.namespace).WithData(map[string][]byte{"applied": []byte(value)}), client.FieldOwner("applier"))
	}
	failedTest := jsonPatch(`[{"op":"test","path":"/metadata/uid","value":"` + value + `"},{"op":"remove","path":"/spec"}]`)
	claim, _ := w.recorder.Begin(w.ctx, telemetry.Step{Operation: telemetry.Claim})

	steps := []struct {
		want   string // span | kind | outcome | field manager | paths
		object client.Object
		write  func() error
	}{
		{"create secrets|Secret|applied|writer|", secret, func() error { return w.Create(w.ctx, secret) }},
		{"update secrets|Secret|no change|writer|[]", secret, func() error { stale = secret.DeepCopy(); return w.Update(w.ctx, secret) }},
		{`update secrets|Secret|applied|writer|["data.token"]`, secret, func() error { secret.Data["token"] = nil; return w.Update(w.ctx, secret) }},
		{"update secrets|Secret|conflict|writer|[]", secret, func() error { return w.Update(w.ctx, stale) }},
		{`apply secrets|Secret|applied|applier|["data.applied"]`, secret, apply},
		{`apply secrets|Secret|no change|applier|["data.applied"]`, secret, apply},
		{"delete secrets|Secret|no change|writer|", nil, func() error { return w.Delete(w.ctx, secret, client.DryRunAll) }},
		{"delete secrets|Secret|applied|writer|", secret, func() error { return w.Delete(w.ctx, secret) }},
		{"delete secrets|Secret|no change|writer|", nil, func() error { return w.Delete(w.ctx, secret) }},
		{`patch serviceaccounts|ServiceAccount|applied|writer|["metadata.labels.a"]`, account, func() error {
			return w.Patch(w.ctx, partial, merge(`{"metadata":{"labels":{"a":"`+value+`"}}}`))
		}},
		{"create serviceaccounts/token|ServiceAccount|applied|writer|", nil, func() error { return w.SubResource("token").Create(w.ctx, account, request) }},
		{`patch tokens/status|Token|applied|writer|["status.observedGeneration"]`, custom, func() error {
			return w.Status().Patch(w.ctx, custom, merge(`{"status":{"observedGeneration":1}}`))
		}},
		{`patch tokens|Token|no change|writer|["spec.suspend"]`, custom, func() error {
			return w.Patch(w.ctx, custom.DeepCopy(), merge(`{"spec":{"suspend":true}}`), client.DryRunAll)
		}},
		{`patch tokens|Token|error|writer|["spec.suspend"]`, nil, func() error { return w.Patch(w.ctx, custom, merge(`{"spec":{"suspend":"`+value+`"}}`)) }},
		{`patch tokens|Token|conflict|writer|["spec"]`, nil, func() error { return w.Patch(w.ctx, custom, failedTest) }},
		{`patch tokens|Token|lost claim race|writer|["spec"]`, nil, func() error { return w.Patch(claim, custom, failedTest) }},
		{`patch tokens|Token|error|writer|["spec.suspend"]`, nil, func() error {
			return w.Patch(claim, custom, jsonPatch(`[{"op":"add","path":"/spec/suspend","value":"`+value+`"}]`))
		}},
		{`patch tokens|Token|applied|writer|["metadata.finalizers"]`, custom, func() error {
			return w.Patch(w.ctx, custom, merge(`{"metadata":{"finalizers":["example.com/a"]}}`))
		}},
		{"delete tokens|Token|no change|writer|", nil, func() error { return w.Delete(w.ctx, custom, client.DryRunAll) }},
		{"delete tokens|Token|applied|writer|", custom, func() error { return w.Delete(w.ctx, custom) }},
		{`update tokens|Token|applied|writer|["metadata.finalizers"]`, custom, func() error {
			harness.Must(t, w.Get(w.ctx, client.ObjectKeyFromObject(custom), custom))
			custom.Finalizers = nil
			return w.Update(w.ctx, custom)
		}},
		{"deletecollection configmaps|ConfigMap|applied|writer|", nil, func() error {
			return w.DeleteAllOf(w.ctx, &corev1.ConfigMap{}, client.InNamespace(w.namespace))
		}},
	}
	var ids []string
	for _, step := range steps {
		w.spans.Reset()
		err := step.write()
		spans := w.spans.Ended()
		span := spans[len(spans)-1]
		ids = append(ids, attributeOf(span, "k8s.audit.id"))

		parts := []string{span.Name()}
		for _, key := range []attribute.Key{"k8s.object.kind", "envshard.write.outcome", "k8s.field_manager", "envshard.write.paths"} {
			parts = append(parts, attributeOf(span, key))
		}
		if got := strings.Join(parts, "|"); got != step.want {
			t.Errorf("got  %s (%v)\nwant %s", got, err, step.want)
		}
		if o := step.object; o != nil && (attributeOf(span, "k8s.object.name") != o.GetName() || attributeOf(span, "k8s.object.uid") != string(o.GetUID())) {
			t.Errorf("%s: names another object: %s", step.want, text(span))
		}
		if span.SpanContext().TraceID() != trace.SpanContextFromContext(w.ctx).TraceID() || !strings.Contains(w.traceparent, span.SpanContext().SpanID().String()) {
			t.Errorf("%s: outside its reconcile's trace, or sent with the traceparent %q", step.want, w.traceparent)
		}
		disputed := strings.Contains(step.want, "conflict") || strings.Contains(step.want, "race")
		if kept := len(spans) == 2 && spans[0].Links()[0].SpanContext.Equal(span.SpanContext()); kept != disputed {
			t.Errorf("%s: has a linked span: %t", step.want, kept)
		}
		for _, span := range spans {
			if slices.ContainsFunc([]string{value, "aHVudGVyMg", "eyJ"}, func(v string) bool { return strings.Contains(text(span), v) }) {
				t.Errorf("%s: shows a value: %s", step.want, text(span))
			}
		}
	}
	for i, logged := range cluster.ExpectWrites(t, sandbox.Filter{User: w.namespace}, len(steps)) {
		if !slices.Contains(ids, logged.ID) {
			t.Errorf("write %d has no span: %s", i, logged)
		}
	}
}

// text returns all that a span would export.
func text(span sdktrace.ReadOnlySpan) string {
	var all strings.Builder
	fmt.Fprintln(&all, span.Name(), span.Status())
	attributes := span.Attributes()
	for _, event := range span.Events() {
		fmt.Fprintln(&all, event.Name)
		attributes = slices.Concat(attributes, event.Attributes)
	}
	for _, a := range attributes {
		fmt.Fprintf(&all, "%s=%s\n", a.Key, a.Value.Emit())
	}
	return all.String()
}
