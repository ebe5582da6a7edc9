// Package program loads an operator's source with its types, and says what
// calls what and where values go. It sees the code of the operator's own
// module. Of every dependency it has only the types.
package program

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"go/ast"
	"go/token"
	"maps"
	"os"
	"slices"
	"strings"

	"golang.org/x/mod/semver"
	"golang.org/x/tools/go/packages"
	"golang.org/x/tools/go/ssa"
	"golang.org/x/tools/go/ssa/ssautil"
)

const (
	// ControllerRuntime is that module's path, and its top package's.
	ControllerRuntime = "sigs.k8s.io/controller-runtime"
	// Library is the package of envshard that an operator imports.
	Library = "envshard.dev/envshard/controller"
	// OldestControllerRuntime is the version that the library's go.mod asks for.
	OldestControllerRuntime = "v0.24.0"
)

// ErrNoManager says that the packages are not an operator's.
var ErrNoManager = errors.New("found no call of ctrl.NewManager or manager.New. " +
	"Run this in the operator's module, and include its main package, as ./... does")

// A Program is the part of a module that has to do with controller-runtime.
type Program struct {
	Fset *token.FileSet
	// Files has the source of the packages, without their tests.
	Files []*File
	// Suites has the test files of those packages whose tests make a manager.
	Suites []*File
	// Ignored has the paths of files that make a manager, and that build tags leave out.
	Ignored []string
	SSA     *ssa.Program
	// Functions has every function with a body, in the order of the source.
	Functions []*ssa.Function

	byLines   map[*token.File]*File
	callees   map[ssa.CallInstruction][]*ssa.Function
	callbacks map[ssa.CallInstruction][]Callback
	flow      flow
}

// A File is a source file with its types.
type File struct {
	*ast.File
	Path    string
	Package *packages.Package
}

// Load loads the packages that the patterns name in dir, and those of the same
// module that they import.
func Load(ctx context.Context, dir string, patterns []string) (*Program, error) {
	p := &Program{Fset: token.NewFileSet(), byLines: map[*token.File]*File{}}
	// This first look compiles nothing, so what has no part in the operator is never built.
	listed, err := packages.Load(&packages.Config{
		Context: ctx, Dir: dir,
		Mode: packages.NeedName | packages.NeedFiles | packages.NeedImports | packages.NeedDeps | packages.NeedModule,
	}, patterns...)
	if err != nil {
		return nil, fmt.Errorf("the go command cannot list the packages: %w", err)
	}
	paths, err := relevant(listed)
	if err != nil {
		return nil, err
	}
	config := &packages.Config{Context: ctx, Dir: dir, Fset: p.Fset, Mode: packages.LoadSyntax | packages.NeedModule}
	loaded, err := compile(config, paths)
	if err != nil {
		return nil, err
	}
	p.Files = p.filesOf(loaded, ".go")
	if suites := p.findSuites(listed); len(suites) > 0 {
		config.Tests = true
		tests, err := compile(config, suites)
		if err != nil {
			return nil, err
		}
		p.Suites = p.filesOf(tests, "_test.go")
	}

	p.SSA, _ = ssautil.Packages(loaded, ssa.InstantiateGenerics)
	p.SSA.Build()
	p.findCallees()
	p.findFlow()
	p.findCallbacks()
	return p, nil
}

// relevant returns the packages of the main module that use controller-runtime, and those that they import.
func relevant(listed []*packages.Package) ([]string, error) {
	for _, pkg := range listed {
		if pkg.Name == "" && len(pkg.Errors) > 0 {
			return nil, fmt.Errorf("cannot find the package %s: %s", pkg.ID, strings.Join(strings.Fields(pkg.Errors[0].Msg), " "))
		}
	}
	uses := map[*packages.Package]bool{}
	var users []*packages.Package
	for pkg := range packages.Postorder(listed) {
		uses[pkg] = pkg.Module != nil && pkg.Module.Path == ControllerRuntime
		if uses[pkg] {
			if err := checkVersion(pkg.Module); err != nil {
				return nil, err
			}
		}
		for _, imported := range pkg.Imports {
			uses[pkg] = uses[pkg] || uses[imported]
		}
		if uses[pkg] && inMainModule(pkg) {
			users = append(users, pkg)
		}
	}
	if len(users) == 0 {
		return nil, cmp.Or(firstErrors(listed), ErrNoManager)
	}
	// A workspace may have envshard as a main module. It is still a dependency.
	libraries := slices.DeleteFunc(slices.Clone(users), func(pkg *packages.Package) bool { return pkg.PkgPath != Library })
	libraries = slices.Collect(packages.Postorder(libraries))
	var paths []string
	for pkg := range packages.Postorder(users) {
		if inMainModule(pkg) && !slices.Contains(libraries, pkg) {
			paths = append(paths, pkg.PkgPath)
		}
	}
	return paths, nil
}

// checkVersion refuses a controller-runtime that is too old. A fork's versions say nothing, so it goes by what that replaces.
func checkVersion(module *packages.Module) error {
	version, remedy := module.Version, "Run"
	if pinned := module.Replace; pinned != nil && pinned.Path == ControllerRuntime {
		version, remedy = pinned.Version, "Take its replace directive out of go.mod, run"
	}
	if semver.Compare(version, OldestControllerRuntime) >= 0 {
		return nil
	}
	return fmt.Errorf("the operator uses controller-runtime %s, and envshard needs %s or later. %s \"go get %s@%[2]s\", and mend what no longer compiles",
		version, OldestControllerRuntime, remedy, ControllerRuntime)
}

func inMainModule(pkg *packages.Package) bool { return pkg.Module != nil && pkg.Module.Main }

// findSuites returns the packages whose tests may make a manager. It goes by
// the text only to choose what to compile, since tests import a great deal.
func (p *Program) findSuites(listed []*packages.Package) (paths []string) {
	mayMakeManager := func(path string) bool {
		text, _ := os.ReadFile(path) // The compiler reports a file that cannot be read.
		return bytes.Contains(text, []byte(ControllerRuntime)) &&
			(bytes.Contains(text, []byte("NewManager(")) || bytes.Contains(text, []byte(`/pkg/manager"`)) && bytes.Contains(text, []byte(".New(")))
	}
	for pkg := range packages.Postorder(listed) {
		if !inMainModule(pkg) {
			continue
		}
		entries, _ := os.ReadDir(pkg.Dir)
		for _, entry := range entries {
			switch path := pkg.Dir + string(os.PathSeparator) + entry.Name(); {
			case slices.Contains(pkg.IgnoredFiles, path):
				if mayMakeManager(path) {
					p.Ignored = append(p.Ignored, path)
				}
			case strings.HasSuffix(path, "_test.go") && mayMakeManager(path):
				paths = append(paths, pkg.PkgPath)
			}
		}
	}
	return slices.Compact(paths)
}

func compile(config *packages.Config, paths []string) ([]*packages.Package, error) {
	loaded, err := packages.Load(config, paths...)
	if err != nil {
		return nil, fmt.Errorf("the go command cannot load the packages: %w", err)
	}
	return loaded, firstErrors(loaded)
}

// firstErrors returns the errors of the first package that has any. Those of its importers follow from them.
func firstErrors(loaded []*packages.Package) error {
	for pkg := range packages.Postorder(loaded) {
		if len(pkg.Errors) == 0 {
			continue
		}
		// The compiler's output comes first, and is then repeated with positions.
		first := pkg.Errors[max(0, slices.IndexFunc(pkg.Errors, func(e packages.Error) bool { return e.Pos != "" }))]
		return fmt.Errorf("the code does not compile: %s. Mend that, so that \"go vet ./...\" passes, and run this again",
			strings.Join(strings.Fields(strings.TrimPrefix(first.Error(), "-: ")), " "))
	}
	return nil
}

func (p *Program) filesOf(loaded []*packages.Package, suffix string) []*File {
	byPath := map[string]*File{}
	for _, pkg := range loaded {
		for _, syntax := range pkg.Syntax {
			if path := p.Fset.File(syntax.Pos()).Name(); strings.HasSuffix(path, suffix) {
				byPath[path] = &File{syntax, path, pkg}
				p.byLines[p.Fset.File(syntax.Pos())] = byPath[path]
			}
		}
	}
	return slices.SortedFunc(maps.Values(byPath), func(a, b *File) int { return cmp.Compare(a.Path, b.Path) })
}

// Compare orders positions by file and offset. Their numbers will not do, since files are parsed in any order.
func (p *Program) Compare(a, b token.Pos) int {
	x, y := p.Fset.PositionFor(a, false), p.Fset.PositionFor(b, false)
	return cmp.Or(cmp.Compare(x.Filename, y.Filename), cmp.Compare(x.Offset, y.Offset))
}
