package adopt

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"

	"golang.org/x/mod/modfile"
	"golang.org/x/mod/semver"

	"envshard.dev/envshard/cmd/envshard/internal/adopt/edit"
)

// moduleDir returns the folder of the manager's go.mod.
func (a *adoption) moduleDir() string { return a.manager.site.File.Package.Module.Dir }

// requireLibrary returns go.mod and go.sum as "go mod tidy" makes them for the changed sources.
func (a *adoption) requireLibrary(ctx context.Context, sources []edit.Change) ([]edit.Change, error) {
	files := []edit.Change{{Path: filepath.Join(a.moduleDir(), "go.mod")}, {Path: filepath.Join(a.moduleDir(), "go.sum")}}
	for i, file := range files {
		var err error
		if files[i].Before, err = os.ReadFile(file.Path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	module, err := modfile.Parse(files[0].Path, files[0].Before, nil)
	if err != nil {
		return nil, err
	}
	versions := map[string]string{}
	for _, required := range module.Require {
		versions[required.Mod.Path] = required.Mod.Version
	}
	if err := a.addRequirement(module); err != nil {
		return nil, err
	}
	scratch, err := newOverlay(sources)
	if err != nil {
		return nil, err
	}
	defer scratch.remove()
	if err := cmp.Or(
		os.WriteFile(scratch.path("go.mod"), modfile.Format(module.Syntax), 0o600),
		os.WriteFile(scratch.path("go.sum"), files[1].Before, 0o600),
		// With -e, a package that has nothing to do with this cannot stop it. The compiler has the last word.
		a.runGo(ctx, []string{"GOWORK=off"}, "mod", "tidy", "-e", scratch.flag(), "-modfile="+scratch.path("go.mod")),
	); err != nil {
		return nil, fmt.Errorf("cannot add %s to go.mod: %w", libraryModule, err)
	}
	for i, file := range files {
		after, err := os.ReadFile(scratch.path(file.Path))
		if err != nil {
			return nil, err
		}
		files[i].After = edit.WithLineEndsOf(file.Before, after)
	}
	after, err := modfile.Parse(files[0].Path, files[0].After, nil)
	if err != nil {
		return nil, err
	}
	for _, now := range after.Require {
		if was, ok := versions[now.Mod.Path]; ok && semver.Compare(was, now.Mod.Version) < 0 {
			a.Upgraded = append(a.Upgraded, now.Mod.String())
		}
	}
	if a.vendored() {
		a.notef(`Run "go mod vendor".`)
	}
	return slices.DeleteFunc(files, func(file edit.Change) bool { return bytes.Equal(file.Before, file.After) }), nil
}

func (a *adoption) vendored() bool {
	_, err := os.Stat(filepath.Join(a.moduleDir(), "vendor", "modules.txt"))
	return err == nil
}

// addRequirement says in go.mod where the library comes from, unless that says so already.
func (a *adoption) addRequirement(module *modfile.File) error {
	library, version := cmp.Or(a.Library, ownSource()), "v0.0.0"
	isLibrary := func(r *modfile.Require) bool { return r.Mod.Path == libraryModule }
	switch {
	case a.Library == "" && slices.ContainsFunc(module.Require, isLibrary):
		return nil
	case a.Library == "" && slices.ContainsFunc(module.Replace, func(r *modfile.Replace) bool { return r.Old.Path == libraryModule }):
	case semver.IsValid(library):
		version = library
	default:
		if !filepath.IsAbs(library) {
			library = filepath.Join(a.Dir, library)
		}
		if text, _ := os.ReadFile(filepath.Join(library, "go.mod")); modfile.ModulePath(text) != libraryModule {
			return fmt.Errorf("found no clone of envshard in %s. Give --library the folder of one, or a version such as v0.1.0", library)
		}
		// A relative path holds on other machines too, if the two are side by side.
		if library = filepath.Clean(library); filepath.Dir(library) == filepath.Dir(a.moduleDir()) {
			library = "../" + filepath.Base(library)
		}
		a.notef("go.mod takes the library from %s. A build elsewhere, such as of an image, needs that folder too, or \"go mod vendor\".", library)
		if err := module.AddReplace(libraryModule, "", library, ""); err != nil {
			return err
		}
	}
	required := &modfile.Require{}
	required.Mod.Path, required.Mod.Version = libraryModule, version
	module.SetRequireSeparateIndirect(append(slices.DeleteFunc(slices.Clone(module.Require), isLibrary), required))
	module.Cleanup()
	return nil
}

// ownSource returns the version that this program was installed as, or else the folder that it was built in.
func ownSource() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Sum != "" {
		return info.Main.Version
	}
	_, thisFile, _, _ := runtime.Caller(0)
	return filepath.Join(thisFile, "../../../../..")
}

// checkCompiles compiles the operator as it would be after the changes, and the tests that they touch.
func (a *adoption) checkCompiles(ctx context.Context, changes []edit.Change) error {
	scratch, err := newOverlay(changes)
	if err != nil {
		return err
	}
	defer scratch.remove()
	// "go list -export" compiles, and does not link.
	list := []string{"list", "-export", scratch.flag()}
	if a.vendored() {
		list = append(list, "-mod=readonly")
	}
	packages, tests := []string{a.manager.site.File.Package.PkgPath}, []string{}
	for _, file := range slices.Concat(a.Program.Files, a.Suites) {
		if !slices.ContainsFunc(changes, func(change edit.Change) bool { return change.Path == file.Path }) {
			continue
		} else if strings.HasSuffix(file.Path, "_test.go") {
			tests = append(tests, file.Package.Dir)
		} else {
			packages = append(packages, file.Package.PkgPath)
		}
	}
	if err = a.runGo(ctx, nil, slices.Concat(list, packages)...); err == nil && len(tests) > 0 {
		err = a.runGo(ctx, nil, slices.Concat(list, []string{"-test"}, tests)...)
	}
	if err != nil {
		return fmt.Errorf("no file was changed, because the result would not compile: %w. Run this without --write, and adapt its diff by hand", err)
	}
	return nil
}
