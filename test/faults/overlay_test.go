package faults

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"envshard.dev/envshard/test/internal/harness"
)

// buildWith builds this test binary with other contents for some files, by
// absolute path. So the product needs no switch for what only a test would do.
func buildWith(t *testing.T, contents map[string]string) (program string) {
	t.Helper()
	overlay := struct{ Replace map[string]string }{map[string]string{}}
	for path, content := range contents {
		overlay.Replace[path] = filepath.Join(t.TempDir(), filepath.Base(path))
		harness.Must(t, os.WriteFile(overlay.Replace[path], []byte(content), 0o600))
	}
	manifest, err := json.Marshal(overlay)
	harness.Must(t, err)
	path := filepath.Join(t.TempDir(), "overlay.json")
	harness.Must(t, os.WriteFile(path, manifest, 0o600))

	program = filepath.Join(t.TempDir(), "faults.test")
	build := exec.CommandContext(t.Context(), "go", "test", "-c", "-vet=off", "-ldflags=-s -w", "-overlay", path, "-o", program)
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("cannot build with the overlay: %v\n%s", err, out)
	}
	return program
}
