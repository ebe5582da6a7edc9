// Package adopt puts an operator's source under envshard. It finds the manager
// and the controllers, judges which of those can be sharded, and rewrites them.
package adopt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"go/ast"
	"go/token"
	"path/filepath"
	"slices"

	"github.com/aymanbagabas/go-udiff"

	"envshard.dev/envshard/cmd/envshard/internal/adopt/edit"
	"envshard.dev/envshard/cmd/envshard/internal/adopt/findings"
	"envshard.dev/envshard/cmd/envshard/internal/adopt/program"
)

const (
	libraryModule  = "envshard.dev/envshard"
	libraryPackage = program.Library
)

// Options say what to adopt, and how.
type Options struct {
	// Dir is an absolute path. Patterns name packages from there, as for the go command.
	Dir      string
	Patterns []string
	// Operator and LeaseNamespace are needed only while the manager is not envshard's.
	Operator, LeaseNamespace string
	// Library is the folder of a clone of envshard, or a version. It defaults to what this program was built from.
	Library string
	Write   bool
}

// A Result is what was found, and what was or would be changed. Its paths are relative to Options.Dir.
type Result struct {
	Controllers []*Controller       `json:"controllers"`
	Findings    []*findings.Finding `json:"findings"`
	// Accepted are the findings that a comment accepts.
	Accepted []*findings.Finding `json:"accepted"`
	// Files are those that change, and Diff says how.
	Files []string `json:"files"`
	Diff  string   `json:"diff"`
	// Upgraded has the modules of which go.mod gets a later version.
	Upgraded []string `json:"upgraded"`
	// Notes are what is left for the author to do or to know.
	Notes   []string `json:"notes"`
	Written bool     `json:"written"`
}

// Failing returns the controllers that were already sharded, and have a finding that remains.
func (r *Result) Failing() (names []string) {
	for _, c := range r.Controllers {
		if c.adopted && slices.ContainsFunc(c.findings, func(f *findings.Finding) bool { return f.Reason == "" && (!f.Mended || !r.Written) }) {
			names = append(names, c.Name)
		}
	}
	return names
}

// An adoption is one run of the command.
type adoption struct {
	Options
	*program.Program
	Result
	edits    *edit.Set
	comments *findings.Comments
	// manager is the operator's, and managers has those of other programs and of tests too.
	manager  *manager
	managers []*manager
	// contextNames has the names that were given to parameters that were "_".
	contextNames map[*ast.Ident]string
}

// Run works out the changes, and with Options.Write makes them.
func Run(ctx context.Context, options Options) (*Result, error) {
	a := &adoption{Options: options, contextNames: map[*ast.Ident]string{}}
	// Empty lists are easier on a program that reads the JSON than null is.
	a.Result = Result{Controllers: []*Controller{}, Findings: []*findings.Finding{}, Accepted: []*findings.Finding{}, Files: []string{}, Upgraded: []string{}, Notes: []string{}}
	if err := a.load(ctx); err != nil {
		return nil, err
	}
	a.judge()
	changes, err := a.rewrite(ctx)
	if err != nil {
		return nil, err
	}
	for _, change := range changes {
		path := a.relative(change.Path)
		from := "a/" + path
		if change.Before == nil {
			from = "/dev/null"
		}
		a.Result.Files = append(a.Result.Files, path)
		a.Diff += udiff.Unified(from, "b/"+path, string(change.Before), string(change.After))
	}
	if a.Write && len(changes) > 0 {
		if err := a.checkCompiles(ctx, changes); err != nil {
			return nil, err
		}
		if err := edit.Write(changes); err != nil {
			return nil, err
		}
		a.Written = true
	}
	return &a.Result, nil
}

func (a *adoption) load(ctx context.Context) (err error) {
	if a.Program, err = program.Load(ctx, a.Dir, a.Patterns); err != nil {
		return err
	}
	if a.edits, err = edit.NewSet(a.Program); err != nil {
		return err
	}
	if a.comments, err = findings.ReadComments(a.Program); err != nil {
		return err
	}
	a.findManagers()
	controllers := a.findControllers()
	var built []token.Pos
	for _, c := range controllers {
		built = append(built, c.built...)
	}
	if err := cmp.Or(a.comments.CheckPlaces(built), a.chooseManager(controllers)); err != nil {
		return err
	}
	if !a.manager.adopted && (a.Operator == "" || a.LeaseNamespace == "") {
		return errors.New("give --operator, a name for the operator that never changes, and --lease-namespace, the namespace that it runs in")
	}
	return nil
}

func (a *adoption) rewrite(ctx context.Context) ([]edit.Change, error) {
	var sharded []*Controller
	for _, c := range a.Controllers {
		if c.sharded() && !c.adopted {
			a.rewriteController(c)
			sharded = append(sharded, c)
		}
	}
	if !a.manager.adopted {
		a.rewriteManager()
	}
	a.rewriteSuites()
	manifests, err := a.grantPermissions(sharded)
	if err != nil {
		return nil, err
	}
	changes, err := a.edits.Changes()
	if err != nil || a.manager.adopted {
		return changes, err
	}
	module, err := a.requireLibrary(ctx, changes)
	// The source comes last, so that it is what stays on the screen.
	return slices.Concat(module, manifests, changes), err
}

func (a *adoption) notef(format string, args ...any) {
	a.Notes = append(a.Notes, fmt.Sprintf(format, args...))
}

func (a *adoption) relative(path string) string {
	if relative, err := filepath.Rel(a.Dir, path); err == nil {
		path = relative
	}
	return filepath.ToSlash(path)
}

// where returns a position as FILE:LINE.
func (a *adoption) where(pos token.Pos) string {
	position := a.Fset.PositionFor(pos, false)
	return fmt.Sprintf("%s:%d", a.relative(position.Filename), position.Line)
}
