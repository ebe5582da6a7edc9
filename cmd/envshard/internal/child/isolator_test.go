package child

import (
	"strings"
	"testing"
)

func TestAnIsolatorIsFoundBehindWrappersOnly(t *testing.T) {
	for command, want := range map[string]string{
		"/usr/bin/docker run image":           "docker",
		"env LOG=debug docker run image":      "docker",
		"timeout -s KILL 60s nice sudo ./run": "sudo",
		"env --ignore-environment ./run":      "env",
		"env - ./run":                         "env",
		"env -u HOME -i ./run":                "env",
		"env TOOL=/usr/bin/docker ./run -i":   "",
		"./run --runtime docker":              "",
	} {
		if got := Isolator(strings.Fields(command)); got != want {
			t.Errorf("%s: got %q, want %q", command, got, want)
		}
	}
}
