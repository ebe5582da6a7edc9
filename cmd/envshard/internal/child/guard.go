package child

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"envshard.dev/envshard/internal/launch"
)

var (
	// engines have a daemon start a container, if one of the verbs is among their arguments.
	engines     = []string{"docker", "docker-compose", "podman", "podman-compose", "nerdctl", "finch", "ctr"}
	engineVerbs = []string{"run", "start", "restart", "exec", "up"}
	// remotes start a program elsewhere or as another user, whatever their arguments. But git fetches modules through ssh.
	remotes = []string{"ssh", "systemd-run", "launchctl", "tmux", "sudo", "doas", "su"}
)

const gitFetch = "git-upload-pack"

// A Guard keeps a command from starting an operator that could join production.
//
// A build below the command finds its variables through package launch. A container or another
// machine is beyond that, so the programs that would start one are stopped: by a stand-in that
// comes first in the command's PATH, and by [Child.Supervise] if a script goes past that.
// The build itself may run what it likes.
type Guard struct {
	programs *Programs
	// essential is the variable without which a build is an ordinary instance.
	essential string
	// dir has the stand-ins, and the file in which one says that it was called.
	dir string
}

// NewGuard makes variables hold in every build that starts below this process. The first
// is the one that keeps it out of production. The guard must be closed.
func NewGuard(programs *Programs, variables []string) (_ *Guard, err error) {
	g := &Guard{programs: programs, essential: variables[0]}
	if g.dir, err = os.MkdirTemp("", "envshard-"); err != nil {
		return nil, err
	}
	errs := []error{launch.Offer(variables)}
	for _, name := range slices.Concat(engines, remotes) {
		if program, err := exec.LookPath(name); err == nil {
			errs = append(errs, os.WriteFile(filepath.Join(g.dir, name), []byte(g.standIn(name, program)), 0o700))
		}
	}
	if err := errors.Join(errs...); err != nil {
		g.Close()
		return nil, fmt.Errorf("cannot make sure that the command stays out of production: %w", err)
	}
	return g, nil
}

// Close removes the stand-ins.
func (g *Guard) Close() { _ = os.RemoveAll(g.dir) }

// Path is the variable that puts the stand-ins first.
func (g *Guard) Path() string {
	return "PATH=" + g.dir + string(filepath.ListSeparator) + os.Getenv("PATH")
}

func (g *Guard) refusedFile() string { return filepath.Join(g.dir, "refused") }

// standIn is [CheckLauncher] as a script.
func (g *Guard) standIn(name, program string) string {
	quote := func(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
	refuse := fmt.Sprintf("echo %s >%s; exit 126", name, quote(g.refusedFile()))
	cases := `*" ` + gitFetch + ` "*) ;; *) ` + refuse
	if slices.Contains(engines, name) {
		cases = `*" ` + strings.Join(engineVerbs, ` "*|*" `) + ` "*) ` + refuse
	}
	return fmt.Sprintf("#!/bin/sh\n[ \"$%s\" ] || case \" $* \" in %s;; esac\nexec %s \"$@\"\n", launch.RestoredVariable, cases, quote(program))
}

// CheckLauncher refuses a command line that has a program started where no variable of ours reaches it.
func CheckLauncher(program string, args []string) error {
	name, words := filepath.Base(program), strings.Fields(strings.Join(args, " "))
	startsContainer := slices.Contains(engines, name) && slices.ContainsFunc(words, func(word string) bool { return slices.Contains(engineVerbs, word) })
	if startsContainer || (slices.Contains(remotes, name) && !slices.Contains(words, gitFetch)) {
		return errLauncher(name)
	}
	return nil
}

func errLauncher(name string) error {
	return fmt.Errorf("%s would start a program out of envshard's reach, and a build there could join production. "+
		"Run the build's executable itself, and start whatever else it needs beforehand", name)
}

// check judges the processes of a command, in which parents come before their children.
// hasBuild says that one of them is the right operator.
func (g *Guard) check(family []int, parents map[int]int) (hasBuild bool, _ error) {
	if name, _ := os.ReadFile(g.refusedFile()); len(name) > 0 {
		return false, errLauncher(strings.TrimSpace(string(name)))
	}
	inBuild := map[int]bool{}
	for _, pid := range family {
		path := executable(pid)
		if err := g.programs.Check(path); err != nil {
			return false, err
		}
		program := g.programs.identify(path)
		inBuild[pid] = inBuild[parents[pid]] || program != otherProgram
		hasBuild = hasBuild || inBuild[pid]
		switch name := filepath.Base(path); {
		case program == earlyOperator || program == trustingOperator:
			if lacks(pid, g.essential) {
				return false, fmt.Errorf("%s was started without %s, and its release of envshard could then join production. Pass the variables on, or upgrade the library", path, g.essential)
			}
		case !inBuild[pid] && (slices.Contains(engines, name) || slices.Contains(remotes, name)):
			if args := arguments(pid); len(args) > 0 {
				if err := CheckLauncher(name, args); err != nil {
					return false, err
				}
			}
		}
	}
	return hasBuild, nil
}
