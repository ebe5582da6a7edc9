package sharding

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

// testdata/format-1-health has what format 1 has gained since the first release. Never
// change those files either. A field that is lost or renamed does not come back as it was.
func TestWhatFormatOneHasGainedIsReadWhole(t *testing.T) {
	read := func(name string) string {
		text, err := os.ReadFile(filepath.Join("testdata", "format-1-health", name))
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
	instance, _ := decode[instanceRecord](read("instance.json"))
	environment, _ := decode[environmentRecord](read("environment.json"))
	pause, _ := ParsePause(read("pause.json"))
	for name, again := range map[string]string{"instance.json": encode(instance), "environment.json": encode(environment), "pause.json": pause.String()} {
		if again != read(name) {
			t.Errorf("%s comes back as %s", name, again)
		}
	}
	if d, _ := readNote(read("crash-note.txt")); d.leaseName != "op.prod.f3zt6hb4rjyc" || d.busy.String() != "7" || !slices.Equal(d.reconciling, []string{"5c1d0e44a9b7"}) {
		t.Errorf("the crash note is read as %+v", d)
	}
	// Two releases must name an object alike, in a note and in a quarantine.
	if key, content := keyText("uid"), contentOf(Object{Meta: &corev1.ConfigMap{Data: map[string]string{"a": "b"}}, Keys: &keys}); key != "aec374a11a40" || content != "2792plmzl2iix" {
		t.Errorf("the key is %s, and the content %s", key, content)
	}
}
