package controller

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"
)

func linkedModules(t *testing.T, packages ...string) sets.Set[string] {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), "go", append([]string{"list", "-deps", "-f", "{{with .Module}}{{.Path}}{{end}}"}, packages...)...).Output()
	if err != nil {
		t.Fatalf("cannot list what %v links: %v", packages, err)
	}
	return sets.New(strings.Fields(string(out))...)
}

// The CLI and courier are in this module too, so nothing else keeps their dependencies
// out of an operator: cobra, kustomize, CEL, gRPC.
func TestTheLibraryLinksLittleBeyondControllerRuntime(t *testing.T) {
	allowed := []string{
		"envshard.dev/envshard",
		"github.com/buger/jsonparser", "github.com/hashicorp/golang-lru/v2", "github.com/klauspost/compress",
		"go.opentelemetry.io/", "github.com/go-logr/stdr", "github.com/prometheus/otlptranslator",
	}
	for module := range linkedModules(t, ".").Difference(linkedModules(t, "sigs.k8s.io/controller-runtime")) {
		if strings.Contains(module, "otlp/") || !slices.ContainsFunc(allowed, func(prefix string) bool { return strings.HasPrefix(module, prefix) }) {
			t.Errorf("a program that imports only this package links %s", module)
		}
	}
}
