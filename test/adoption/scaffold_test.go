package adoption

import (
	"flag"
	"path/filepath"
	"testing"

	"envshard.dev/envshard/test/internal/harness"
)

var scaffoldTools = flag.String("scaffold-tools", "", "the `directory` that has kubebuilder and controller-gen")

func scaffoldTool(t *testing.T, name string) string {
	if *scaffoldTools == "" {
		t.Skip(`run "make test-adoption"`)
	}
	return filepath.Join(*scaffoldTools, name)
}

// A scaffold is an operator that kubebuilder made, and that was then written as
// people write them: testdata/operator.diff.
type scaffold struct {
	project
	// before and after are its programs without and with what "envshard adopt" changes.
	before, after string
}

func newScaffold(t *testing.T) scaffold {
	kubebuilder, controllerGen := scaffoldTool(t, "kubebuilder"), scaffoldTool(t, "controller-gen")
	s := scaffold{project: project{t: t, dir: t.TempDir()}}
	s.run(kubebuilder, "init", "--domain=example.com", "--repo=example.com/guestbook", "--project-name=guestbook", "--license=none")
	s.run(kubebuilder, "create", "api", "--group=webapp", "--version=v1", "--kind=Guestbook", "--resource", "--controller", "--make=false")
	s.run(kubebuilder, "create", "webhook", "--group=webapp", "--version=v1", "--kind=Guestbook", "--programmatic-validation", "--make=false")
	s.run("git", "init")
	s.run("git", "apply", harness.Root(t, "test/adoption/testdata/operator.diff"))
	s.run("go", "mod", "tidy")
	s.run(controllerGen, "object", "paths=./api/...")
	s.before = s.build("before", "./cmd")

	result := s.adopt(0, "./...", "--operator", "guestbook", "--lease-namespace", "guestbook-system", "--write")
	expectDiff(t, "testdata/envshard.diff", result.sourceDiff())
	if again := s.adopt(0); len(result.Findings) > 0 || len(again.Files) > 0 {
		t.Errorf("it finds %+v, and a second run changes %q", result.Findings, again.Files)
	}
	s.run(controllerGen, "rbac:roleName=manager-role", "crd", "webhook", "paths=./...", "output:crd:artifacts:config=config/crd/bases")
	s.after = s.build("after", "./cmd")
	return s
}
