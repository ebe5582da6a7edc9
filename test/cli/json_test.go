package cli

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"envshard.dev/envshard/test/internal/harness"
)

// varying finds the values that differ from run to run.
var varying = regexp.MustCompile(`("(?:id|instance|leader|term|claim|loan|host|version|goVersion|platform|terminatingSince)": )"[^"]+"|"value": "laptop/[^"]+"|("partition": )\d+`)

// expectShape compares JSON with a file in testdata. Scripts depend on it: a
// field may be added, and none may be renamed or removed, or change its type.
func (s *site) expectShape(name, document string) {
	s.t.Helper()
	document = varying.ReplaceAllStringFunc(strings.ReplaceAll(document, s.name, "example"), func(field string) string {
		key, value, _ := strings.Cut(field, ": ")
		if value[0] == '"' {
			return key + `: "..."`
		}
		return key + ": 0"
	})
	file := filepath.Join("testdata", name+".json")
	if *update {
		harness.Must(s.t, os.WriteFile(file, []byte(document), 0o644))
	}
	want, err := os.ReadFile(file)
	harness.Must(s.t, err)
	if document != string(want) {
		s.t.Errorf("the output is not that in %s:\n%s", file, document)
	}
}

func TestJSONKeepsItsShape(t *testing.T) {
	s, prod := newProduction(t, "ci", "lent", "lost")
	s.expectShape("version", s.run("version -o json").Stdout)
	s.expectShape("rbac", s.run("rbac -o json").Stdout)
	s.expectShape("route", s.run("route token/lost prdo --force -o json").Stdout)
	s.expectShape("borrow", s.run("borrow token/lent -e laptop --dry-run -o json").Stdout)
	borrow := s.borrow("token/lent -e laptop")
	s.await("", "lent", "lost")
	s.delete("lost")

	for name, line := range map[string]string{
		"status": "status", "explain": "explain token/ci", "explain-lent": "explain token/lent", "explain-ownerless": "explain token/lost",
	} {
		document := s.run(line + " -o json").Stdout
		s.expectShape(name, document)
		if name == "status" {
			converted, err := yaml.JSONToYAML([]byte(document))
			harness.Must(t, err)
			expectEqual(t, "the YAML", s.run("status -o yaml").Stdout, string(converted))
		}
	}

	borrow.Terminate()
	prod.Terminate()
	s.expectShape("release", s.run("release token/ci --yes -o json"+s.named()).Stdout)
}
