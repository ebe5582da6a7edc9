package adoption

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"envshard.dev/envshard/test/internal/harness"
)

// A project is an operator's source, for "envshard adopt" to work on.
type project struct {
	t   *testing.T
	dir string
	env []string
}

// newProject copies a folder of testdata. Its go.mod has the versions of ours, so that little is left to compile.
func newProject(t *testing.T, fixture string) project {
	p := project{t: t, dir: t.TempDir()}
	if slices.Contains(harness.BuildFlags(), "-race") {
		p.env = []string{"GOFLAGS=-race " + strings.TrimSpace(p.run("go", "env", "GOFLAGS"))}
	}
	harness.Must(t, os.CopyFS(p.dir, os.DirFS(filepath.Join("testdata", fixture))))
	p.writeModule("")
	return p
}

// newLightProject is newProject with stand-ins for controller-runtime and the library.
// Nearly all the cost of a run is in loading those two, and a fixture without controllers needs little of them.
func newLightProject(t *testing.T, fixture string) project {
	p, standIns := newProject(t, fixture), harness.Root(t, "test/adoption/testdata/standins")
	p.writeModule(fmt.Sprintf("replace sigs.k8s.io/controller-runtime => %q\nreplace envshard.dev/envshard => %q\n",
		filepath.Join(standIns, "controller-runtime"), filepath.Join(standIns, "envshard")))
	return p
}

// writeModule gives the project our requirements, and some more lines of go.mod.
func (p project) writeModule(more string) {
	p.write("go.mod", strings.Replace(harness.ReadFile(p.t, harness.Root(p.t, "go.mod")), "envshard.dev/envshard", "example.com/operator", 1)+more)
	p.write("go.sum", harness.ReadFile(p.t, harness.Root(p.t, "go.sum")))
}

// requireLibrary returns the lines of a go.mod that takes the library from this repository.
func requireLibrary(t *testing.T) string {
	return fmt.Sprintf("require envshard.dev/envshard v0.0.0\nreplace envshard.dev/envshard => %q\n", harness.Root(t))
}

func (p project) path(elem ...string) string {
	return filepath.Join(append([]string{p.dir}, elem...)...)
}

func (p project) read(file string) string { return harness.ReadFile(p.t, p.path(file)) }

func (p project) write(file, text string) {
	p.t.Helper()
	harness.Must(p.t, os.MkdirAll(filepath.Dir(p.path(file)), 0o700))
	harness.Must(p.t, os.WriteFile(p.path(file), []byte(text), 0o600))
}

func (p project) replace(file, old, with string) {
	p.t.Helper()
	if !strings.Contains(p.read(file), old) {
		p.t.Fatalf("%s lacks %s:\n%s", file, old, p.read(file))
	}
	p.write(file, strings.ReplaceAll(p.read(file), old, with))
}

// files returns the text of every file, by its path.
func (p project) files() map[string]string {
	files := map[string]string{}
	harness.Must(p.t, fs.WalkDir(os.DirFS(p.dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if files[path] = "a folder"; err == nil && !entry.IsDir() {
			files[path] = p.read(path)
		}
		return err
	}))
	return files
}

// try has no time limit, since a first build takes minutes.
func (p project) try(program string, args ...string) harness.Result {
	p.t.Helper()
	var stdout, stderr strings.Builder
	cmd := exec.CommandContext(p.t.Context(), program, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = p.dir, &stdout, &stderr
	cmd.Env = append(cmd.Environ(), p.env...)
	if err := cmd.Run(); cmd.ProcessState == nil {
		p.t.Fatal(err)
	}
	return harness.Result{Code: cmd.ProcessState.ExitCode(), Stdout: stdout.String(), Stderr: stderr.String()}
}

func (p project) run(program string, args ...string) (stdout string) {
	p.t.Helper()
	result := p.try(program, args...)
	if out := result.Stdout + result.Stderr; result.Code != 0 {
		p.t.Fatalf("%s %q: exit code %d\n%s", program, args, result.Code, out[max(0, len(out)-20_000):])
	}
	return result.Stdout
}

func (p project) build(name, pkg string) (program string) {
	p.t.Helper()
	program = filepath.Join(p.t.TempDir(), name)
	p.run("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", program, pkg)
	return program
}

type finding struct {
	Rule, File, Controller, Message, Harm, Fix string
	Line                                       int
	Path                                       []string
	Mended                                     bool
}

type adoptResult struct {
	Controllers        []struct{ Name, Placement, Reason string }
	Findings, Accepted []finding
	Files, Notes       []string
	Diff               string
}

func (p project) tryAdopt(args ...string) harness.Result {
	p.t.Helper()
	return p.try(cluster.Build(p.t, harness.Envshard), append([]string{"adopt"}, args...)...)
}

// adopt runs the command, and expects an exit code.
func (p project) adopt(code int, args ...string) (result adoptResult) {
	p.t.Helper()
	got := p.tryAdopt(append(args, "-o=json")...)
	if got.Code != code {
		p.t.Fatalf("got %+v, want the exit code %d", got, code)
	}
	harness.Must(p.t, json.Unmarshal([]byte(got.Stdout), &result))
	return result
}

// sourceDiff returns the part of the diff that is about Go files, which comes last.
func (r adoptResult) sourceDiff() string {
	first := r.Files[slices.IndexFunc(r.Files, func(file string) bool { return strings.HasSuffix(file, ".go") })]
	return r.Diff[max(0, strings.Index(r.Diff, "--- a/"+first)):]
}

// placed returns the names of the controllers that have a placement.
func (r adoptResult) placed(placement string) string {
	var names []string
	for _, c := range r.Controllers {
		if c.Placement == placement {
			names = append(names, c.Name)
		}
	}
	return strings.Join(names, " ")
}
