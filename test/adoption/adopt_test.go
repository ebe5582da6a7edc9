package adoption

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"envshard.dev/envshard/test/internal/harness"
)

var update = flag.Bool("update", false, `rewrite the diffs in testdata with those that "envshard adopt" prints`)

var names = []string{"--operator=op", "--lease-namespace=op-system"}

func writing() []string { return append([]string{"--write"}, names...) }

func expectDiff(t *testing.T, file, got string) {
	t.Helper()
	if *update {
		harness.Must(t, os.WriteFile(file, []byte(got), 0o600))
	} else if got != harness.ReadFile(t, file) {
		t.Errorf("the diff is not that of %s. If it is better, run this with -update.\n%s", file, got)
	}
}

func expectPlaced(t *testing.T, result adoptResult, want map[string]string) {
	t.Helper()
	for placement, names := range want {
		if got := result.placed(placement); got != names {
			t.Errorf("%s: got %q, want %q", placement, got, names)
		}
	}
}

func TestAdoptFindsWhatMustNotBeSharded(t *testing.T) {
	t.Parallel()
	p := newProject(t, "rules")
	var want, got []string
	for file, text := range p.files() {
		for i, line := range strings.Split(text, "\n") {
			if _, comment, ok := strings.Cut(line, "// want "); ok {
				want = append(want, fmt.Sprintf("%s:%d %s", file, i+1, comment))
			}
		}
	}
	result := p.adopt(0, writing()...)
	for accepted, findings := range map[bool][]finding{false: result.Findings, true: result.Accepted} {
		for _, f := range findings {
			got = append(got, fmt.Sprintf("%s:%d %s %s%s%s", f.File, f.Line, f.Rule, f.Controller, map[bool]string{true: " mended"}[f.Mended], map[bool]string{true: " accepted"}[accepted]))
			if f.Message == "" || f.Harm == "" || f.Fix == "" || len(f.Path) == 0 {
				t.Errorf("a finding does not explain itself: %+v", f)
			}
			if strings.Contains(f.Message, "counter.next") && !slices.Equal(f.Path, []string{"state.Reconcile", "counter.allocate"}) {
				t.Errorf("the path to the allocator is %q", f.Path)
			}
		}
	}
	for _, line := range slices.Concat(want, got) {
		if found, wanted := slices.Contains(got, line), slices.Contains(want, line); found != wanted {
			t.Errorf("%s: found %t, wanted %t", line, found, wanted)
		}
	}
	expectPlaced(t, result, map[string]string{
		"sharded": "contexts mendable harmless accepted", "every-instance": "everywhere",
		"leader": "state reader serial gauges goroutines clients closure typed wrapped delegate",
	})
	expectDiff(t, "testdata/rules.diff", result.sourceDiff())
	expectSays(t, harness.Result{Stdout: strings.Join(result.Notes, "\n")}, "The controller contexts is safe to shard with its findings of context.")

	t.Log("CI fails for the findings that are left in a sharded controller, and not for those of the leader.")
	check := p.tryAdopt()
	if check.Code != 1 || !strings.Contains(check.Stderr, "with findings: contexts.") {
		t.Errorf("got %+v", check)
	}
	expectSays(t, check, "others.go:", "context: contexts uses context.TODO()", "path: contexts.Reconcile > contexts.remove", "Nothing to change.")

	t.Log("A comment accepts it, and another lets the next run shard a controller.")
	p.replace("others.go", "func (r *contexts) remove", "//envshard:accept context A deletion is quick.\nfunc (r *contexts) remove")
	p.replace("state.go", "type typed struct", "//envshard:accept shared-state It is only logged.\ntype typed struct")
	p.write("hooks.go", harness.ReadFile(t, "testdata/hooks/hooks.go"))
	t.Log("Where the manager's default is to need no leader, only a controller that asks for one is sharded.")
	p.replace("main.go", "config, ctrl.Options{})", "config, ctrl.Options{Controller: defaults.Controller{NeedLeaderElection: new(false)}})")
	p.replace("main.go", `Named("typed")`, `Named("typed").WithOptions(controller.Options{NeedLeaderElection: new(true)})`)
	p.replace("main.go", "import (", `import (defaults "sigs.k8s.io/controller-runtime/pkg/config"`)
	result = p.adopt(1)
	expectPlaced(t, result, map[string]string{"sharded": "hooks contexts mendable harmless accepted typed", "leader": ""})

	t.Log("A new controller's Finalize is read too, and its Released excuses the gauge that it deletes from.")
	got = nil
	for _, f := range result.Findings {
		if f.Controller == "hooks" || f.Controller == "contexts" {
			got = append(got, f.Rule+" in "+f.Path[0])
		}
	}
	if !slices.Equal(got, []string{"goroutine in hooks.Finalize"}) {
		t.Errorf("got %q", got)
	}
}

func TestAdoptRewritesEachShapeOfController(t *testing.T) {
	t.Parallel()
	p := newProject(t, "shapes")
	before := p.files()
	shown := p.tryAdopt(names...)
	if shown.Code != 0 || !maps.Equal(p.files(), before) {
		t.Fatalf("without --write, it failed or changed a file: %+v", shown)
	}

	result := p.adopt(0, writing()...)
	expectDiff(t, "testdata/shapes.diff", result.sourceDiff())
	expectPlaced(t, result, map[string]string{
		"sharded": "chain sets deployment watches new generic", "unclaimed": "node pod keys options",
		"leader": "service strings namespace limitrange serviceaccount",
	})
	expectSays(t, shown, "Follows(&Parent{}, nil)", "cmd/agent/main.go:13 is left as it is", "A comment keeps it there: It counts every Service.",
		"Each object that the controller deployment reconciles gets an annotation")

	t.Log("What it printed is a patch that gives the same files.")
	patched := newProject(t, "shapes")
	patched.write("../shown.diff", shown.Stdout)
	patched.run("git", "apply", "../shown.diff")
	if !maps.Equal(patched.files(), p.files()) {
		t.Error("it does not")
	}

	t.Log("kustomize renames the new objects, and what refers to them.")
	rendered := p.run(harness.Tool(t, "kubectl"), "kustomize", "config/default")
	for _, pattern := range []string{
		`priorityLevelConfiguration:\s+name: op-envshard-op-leases`,
		`name: op-envshard-op-production-leases\s+subjects:\s+- kind: ServiceAccount\s+name: op-manager\s+namespace: op-system`,
	} {
		if !regexp.MustCompile(pattern).MatchString(rendered) {
			t.Errorf("the manifests lack %s:\n%s", pattern, rendered)
		}
	}
	if again := p.adopt(0, writing()...); len(again.Files) > 0 {
		t.Errorf("a second run changes:\n%s", again.Diff)
	}
}

func TestAdoptBindsTheFlagsAndKeepsWindowsLineEnds(t *testing.T) {
	t.Parallel()
	p, diffs := newLightProject(t, "flags"), ""
	p.write("none/main.go", "\uFEFF"+strings.ReplaceAll(p.read("none/main.go"), "\n", "\r\n"))
	for _, program := range []string{"cobra", "cobrareturn", "cobravar", "none", "pflag"} {
		result := p.adopt(0, "--write", "--operator", " Op ", "--lease-namespace=op-system", "./"+program)
		diffs += result.sourceDiff()
		if warned := strings.Contains(fmt.Sprint(result.Notes), "--environment at cobrareturn/main.go"); warned != (program == "cobrareturn") {
			t.Errorf("the notes for %s are %q", program, result.Notes)
		}
	}
	expectDiff(t, "testdata/flags.diff", strings.NewReplacer("\uFEFF", "", "\r", "").Replace(diffs))
	if text := p.read("none/main.go"); !strings.HasPrefix(text, "\uFEFFpackage") || strings.Count(text, "\n") != strings.Count(text, "\r\n") {
		t.Errorf("got %q", text)
	}

	t.Log("The results compile with the real modules too.")
	p.writeModule(requireLibrary(t))
	p.run("go", "list", "-export", "./...")
}

func TestAdoptRefusesBadInput(t *testing.T) {
	t.Parallel()
	const newManager = "_, _ = ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{})"
	for says, spoil := range map[string]func(project) (args []string){
		"does not compile: .*main.go:6:.*undefined: missing": func(p project) []string {
			p.replace("main.go", newManager, "missing(ctrl.Log)")
			return names
		},
		"no call of ctrl.NewManager": func(p project) []string {
			p.replace("main.go", newManager, "_ = ctrl.Log")
			return names
		},
		"managers at main.go:6 and at main.go:7": func(p project) []string {
			p.replace("main.go", newManager, newManager+"\n"+newManager)
			return names
		},
		`controller-runtime v0.23.0, and envshard needs v0.24.0 or later. Run "go get`: func(p project) []string {
			p.replace("go.mod", "controller-runtime v0.24.0", "controller-runtime v0.23.0")
			return names
		},
		"main.go:6: the comment gives no reason": func(p project) []string {
			p.replace("main.go", newManager, newManager+" //envshard:accept gauge")
			return names
		},
		"main.go:6: the comment is not at a statement that builds a controller": func(p project) []string {
			p.replace("main.go", newManager, newManager+" //envshard:leader It counts.")
			return names
		},
		`"state" is not a rule`: func(p project) []string {
			p.replace("main.go", newManager, newManager+" //envshard:accept state It is fine.")
			return names
		},
		"no file was changed, because the result would not compile: .*jumps over": func(p project) []string {
			p.replace("main.go", newManager, "if len(\"\") > 0 { goto end }\n"+newManager+"\nend:")
			return names
		},
		"no file was changed: .*main.go is read-only": func(p project) []string {
			p.write("config/default/kustomization.yaml", "resources:\n- ../rbac\n") // This gives it a folder to make, too.
			harness.Must(p.t, os.Chmod(p.path("main.go"), 0o400))
			return names
		},
		"go.mod|main module": func(p project) []string {
			harness.Must(p.t, os.Remove(p.path("go.mod")))
			return names
		},
		"nowhere":                    func(project) []string { return append([]string{"./nowhere", "."}, names...) },
		"give --operator":            func(project) []string { return nil },
		"found no clone of envshard": func(project) []string { return append([]string{"--library=."}, names...) },
		"would have no effect":       func(project) []string { return []string{"--context=prod"} },
		"unknown flag":               func(project) []string { return []string{"--wrote"} },
	} {
		t.Run(says, func(t *testing.T) {
			p := newLightProject(t, "flags/none")
			args := append(spoil(p), "--write")
			before := p.files()
			if got := p.tryAdopt(args...); got.Code != 2 || !regexp.MustCompile(says).MatchString(got.Stderr) || !maps.Equal(p.files(), before) {
				t.Errorf("got %+v, or a file has changed", got)
			}
		})
	}
}

func TestTheLibraryUpgradesNoModuleOfAnOperator(t *testing.T) {
	t.Parallel()
	p := project{t: t, dir: t.TempDir()}
	versions := func(requirements string) map[string]string {
		p.write("go.mod", "module example.com/operator\ngo 1.26.0\nrequire sigs.k8s.io/controller-runtime v0.24.0\n"+requirements)
		byPath := map[string]string{}
		for line := range strings.Lines(p.run("go", "list", "-mod=mod", "-m", "-e", "-f={{.Path}} {{.Version}}", "all")) {
			path, version, _ := strings.Cut(strings.TrimSpace(line), " ")
			byPath[path] = version
		}
		return byPath
	}
	before := versions("")
	after := versions(requireLibrary(t))
	for path, version := range before {
		if after[path] != version {
			t.Errorf("the library takes %s from %s to %s. Ask for controller-runtime's version in go.mod", path, version, after[path])
		}
	}
	if len(before) < 50 {
		t.Errorf("only these modules were compared: %v", before)
	}
}

func TestAdoptKeepsWhatIsSetOnAClientsConfig(t *testing.T) {
	t.Parallel()
	p := newProject(t, "rules")
	p.replace("main.go", "\tlate := ", "\tconfig.Impersonate.UserName = \"limited\"\n\tlate := ")
	p.replace("main.go", "\tagain, _ := client.New(ctrl.GetConfigOrDie(),", "\tsecond := ctrl.GetConfigOrDie()\n\tsecond.Wrap(nil)\n\tagain, _ := client.New(second,")
	diff := p.adopt(0, names...).sourceDiff()
	if strings.Contains(diff, "+\tlate := ") || !strings.Contains(diff, "second := rest.CopyConfig(mgr.GetConfig())") {
		t.Errorf("got\n%s", diff)
	}
}
