package telemetry

import (
	"hash/maphash"
	"testing"

	"go.opentelemetry.io/otel/trace"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"envshard.dev/envshard/internal/telemetry/fields"
	"envshard.dev/envshard/internal/wire"
)

func TestAPatchIsNoCauseOfTheVersionThatItMerelyFound(t *testing.T) {
	const large = `{"data":{"a":1,"b":1,"c":1,"d":1,"e":1,"f":1,"g":1,"h":1,"i":1}}`
	for _, c := range []struct {
		patch, author string
		want          bool
	}{
		{`{"data":{"a":"x"}}`, "us", true}, {`{"data":{"a":"x"}}`, "them", false}, {`{"data":{"b":null}}`, "us", false},
		{large, "us", true}, {large, "them", false},
	} {
		writes, patch := newOwnWrites(), fields.ReadPatch(maphash.MakeSeed(), types.MergePatchType, []byte(c.patch))
		writes.add(&write{Write: wire.Write{Verb: "patch", FieldManager: "us"}, patch: &patch, reply: wire.Head{UID: "u", ResourceVersion: "2"}}, trace.SpanContext{})
		trigger := &Trigger{Object: Object{UID: "u", ResourceVersion: "2"}, Before: &corev1.ConfigMap{}}
		if _, got := writes.causeOf(change{trigger, []fields.Path{fields.Path("").Key("data").Key("a")}, []string{c.author}}); got != c.want {
			t.Errorf("%s, after a change by %s: got %t", c.patch, c.author, got)
		}
	}
}
