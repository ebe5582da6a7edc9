package edit

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"go/ast"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"envshard.dev/envshard/cmd/envshard/internal/adopt/program"
)

// A Change is a file's new content.
type Change struct {
	Path string
	// Before is nil for a file that does not exist yet.
	Before, After []byte
}

// A Set collects the edits to a program's files.
type Set struct{ files map[*program.File]*File }

// NewSet reads a program's files.
func NewSet(p *program.Program) (*Set, error) {
	s := &Set{map[*program.File]*File{}}
	for _, source := range slices.Concat(p.Files, p.Suites) {
		text, err := os.ReadFile(source.Path)
		if err != nil {
			return nil, err
		}
		lines := p.Fset.File(source.Pos())
		if lines.Size() != len(text) {
			return nil, changedMeanwhile(source.Path)
		}
		s.files[source] = &File{File: source, lines: lines, text: text, imports: map[string]string{}, names: map[ast.Node][]string{}}
	}
	return s, nil
}

func changedMeanwhile(path string) error {
	return fmt.Errorf("%s has changed since it was read. Run this again", path)
}

// File returns the edits to a file.
func (s *Set) File(source *program.File) *File { return s.files[source] }

// Changes applies the edits in memory.
func (s *Set) Changes() (changes []Change, err error) {
	for _, f := range s.files {
		if len(f.edits) == 0 {
			continue
		}
		after, err := f.result()
		if err != nil {
			return nil, err
		}
		changes = append(changes, Change{f.Path, f.text, after})
	}
	slices.SortFunc(changes, func(a, b Change) int { return cmp.Compare(a.Path, b.Path) })
	return changes, nil
}

// Write makes all the changes, or none. It writes each beside its file, and
// only when that has worked for all does it move them into place.
func Write(changes []Change) error {
	var staged, targets, folders []string
	defer func() {
		// After a success the files are gone, and the folders are not empty.
		for _, path := range slices.Concat(staged, folders) {
			_ = os.Remove(path)
		}
	}()
	for _, change := range changes {
		if folder := filepath.Dir(change.Path); os.Mkdir(folder, 0o777) == nil {
			folders = append(folders, folder)
		}
		// A link is to stay one. For a new file there is nothing to resolve.
		resolved, _ := filepath.EvalSymlinks(change.Path)
		target := cmp.Or(resolved, change.Path)
		path := filepath.Join(filepath.Dir(target), "."+filepath.Base(target)+".envshard")
		staged, targets = append(staged, path), append(targets, target)
		if err := stage(change, path); err != nil {
			return fmt.Errorf("no file was changed: %w", err)
		}
	}
	for i := range changes {
		if err := os.Rename(staged[i], targets[i]); err != nil {
			if undoErr := undo(changes[:i]); undoErr != nil {
				return fmt.Errorf("%w, and the files before it could not be put back: %w", err, undoErr)
			}
			return fmt.Errorf("no file was changed: %w", err)
		}
	}
	return nil
}

func stage(change Change, path string) error {
	now, err := os.ReadFile(change.Path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	} else if !bytes.Equal(now, change.Before) {
		return changedMeanwhile(change.Path)
	}
	info, err := os.Stat(change.Path)
	if err != nil {
		return os.WriteFile(path, change.After, 0o666)
	}
	if info.Mode().Perm()&0o200 == 0 {
		return fmt.Errorf("%s is read-only. Make it writable", change.Path)
	}
	return cmp.Or(os.WriteFile(path, change.After, 0o600), os.Chmod(path, info.Mode().Perm()))
}

func undo(changes []Change) (err error) {
	for _, change := range changes {
		if change.Before == nil {
			err = errors.Join(err, os.Remove(change.Path))
		} else {
			err = errors.Join(err, os.WriteFile(change.Path, change.Before, 0o600))
		}
	}
	return err
}
