package harness

import (
	"os"
	"testing"

	"envshard.dev/envshard/internal/sandbox"
)

// FreeAddress returns a loopback address for a process to listen on.
func FreeAddress(t testing.TB) string {
	t.Helper()
	address, err := sandbox.FreeAddress()
	Must(t, err)
	return address
}

// ReadFile returns a file's text.
func ReadFile(t testing.TB, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	Must(t, err)
	return string(text)
}
