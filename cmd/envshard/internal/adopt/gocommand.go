package adopt

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"envshard.dev/envshard/cmd/envshard/internal/adopt/edit"
)

func (a *adoption) runGo(ctx context.Context, env []string, args ...string) error {
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, "go", args...)
	cmd.Dir, cmd.Stderr = a.moduleDir(), &stderr
	cmd.Env = append(cmd.Environ(), env...)
	if err := cmd.Run(); err != nil {
		lines := slices.DeleteFunc(strings.Split(stderr.String(), "\n"), func(line string) bool { return strings.HasPrefix(line, "go: downloading") })
		return fmt.Errorf("%s (%w)", strings.Join(strings.Fields(strings.Join(lines[:min(len(lines), 6)], " ")), " "), err)
	}
	return nil
}

// An overlay is a temporary folder through which the go command sees changes that are not yet made.
type overlay string

func newOverlay(changes []edit.Change) (overlay, error) {
	dir, err := os.MkdirTemp("", "envshard-adopt-")
	if err != nil {
		return "", err
	}
	o, replace := overlay(dir), map[string]string{}
	for i, change := range changes {
		replace[change.Path] = o.path(strconv.Itoa(i) + "-" + filepath.Base(change.Path))
		err = errors.Join(err, os.WriteFile(replace[change.Path], change.After, 0o600))
	}
	index, _ := json.Marshal(map[string]map[string]string{"Replace": replace}) // Strings always encode.
	if err = errors.Join(err, os.WriteFile(o.path("overlay.json"), index, 0o600)); err != nil {
		o.remove()
	}
	return o, err
}

// path returns where in the folder a file of that name goes.
func (o overlay) path(file string) string { return filepath.Join(string(o), filepath.Base(file)) }
func (o overlay) flag() string            { return "-overlay=" + o.path("overlay.json") }
func (o overlay) remove()                 { _ = os.RemoveAll(string(o)) }
