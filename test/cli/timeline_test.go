package cli

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/test/internal/harness"
)

// A timeline is a running "envshard watch". Its log is its standard error alone.
type timeline struct {
	*harness.Process
	t    *testing.T
	file string
}

func startWatch(t *testing.T, cmd *exec.Cmd) timeline {
	t.Helper()
	out, err := os.Create(filepath.Join(t.TempDir(), "out"))
	harness.Must(t, err)
	defer out.Close()
	cmd.Stdout = out
	w := timeline{harness.Spawn(t, "watch", cmd), t, out.Name()}
	w.AwaitLog("Watching ")
	return w
}

func (w timeline) output() string {
	text, err := os.ReadFile(w.file)
	harness.Must(w.t, err)
	return string(text)
}

// lines returns the text output with single spaces.
func (w timeline) lines() (lines []string) {
	for line := range strings.Lines(w.output()) {
		lines = append(lines, strings.Join(strings.Fields(line), " "))
	}
	return lines
}

// await waits for lines with these phrases, in this order. A phrase that ends in $ ends its line.
func (w timeline) await(phrases ...string) {
	w.t.Helper()
	harness.Eventually(w.t, "the timeline", func() error {
		harness.Must(w.t, w.Died())
		lines := w.lines()
		for _, phrase := range phrases {
			i := slices.IndexFunc(lines, func(line string) bool { return strings.Contains(line+"$", phrase) })
			if i < 0 {
				return fmt.Errorf("want %q, in its place among %q, in:\n%s", phrase, phrases, w.output())
			}
			lines = lines[i+1:]
		}
		return nil
	})
}

// awaitEntries waits for some JSON output, and returns it.
func (w timeline) awaitEntries(count int) (entries []json.RawMessage) {
	w.t.Helper()
	harness.Eventually(w.t, "the timeline", func() error {
		harness.Must(w.t, w.Died())
		entries = nil
		for decoder := json.NewDecoder(strings.NewReader(w.output())); decoder.More(); {
			var entry json.RawMessage
			if err := decoder.Decode(&entry); err != nil {
				return err
			}
			entries = append(entries, entry)
		}
		return harness.Expect(len(entries) >= count, "want %d entries in:\n%s", count, w.output())
	})
	return entries
}

// write merges a patch into an object, as a field manager.
func (s *site) write(manager string, object client.Object, patch string) {
	s.t.Helper()
	harness.Must(s.t, cluster.Client.Patch(s.t.Context(), object, client.RawPatch(types.MergePatchType, []byte(patch)), client.FieldOwner(manager)))
}

// make creates an object as a field manager, as a child of owner unless that is nil.
func (s *site) make(manager, name string, object, owner client.Object) {
	s.t.Helper()
	object.SetNamespace(s.name)
	object.SetName(name)
	if owner != nil {
		gvk, err := cluster.Client.GroupVersionKindFor(owner)
		harness.Must(s.t, err)
		object.SetOwnerReferences([]metav1.OwnerReference{*metav1.NewControllerRef(owner, gvk)})
	}
	harness.Must(s.t, cluster.Client.Create(s.t.Context(), object, client.FieldOwner(manager)))
}
