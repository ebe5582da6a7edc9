package child

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"envshard.dev/envshard/internal/launch"
)

// descendants returns those of the roots that still run, and all below them.
func descendants(parents map[int]int, roots ...int) []int {
	family := slices.DeleteFunc(slices.Clone(roots), func(pid int) bool { _, runs := parents[pid]; return !runs })
	for i := 0; i < len(family); i++ {
		for pid, parent := range parents {
			if parent == family[i] && !slices.Contains(family, pid) {
				family = append(family, pid)
			}
		}
	}
	return family
}

// processes returns the parent of every process that has not ended.
func processes() map[int]int {
	if parents := fromProc(); len(parents) > 0 {
		return parents
	}
	return fromPS()
}

// fromProc is for Linux, where a container may have no ps.
func fromProc() map[int]int {
	parents := map[int]int{}
	files, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, file := range files {
		pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(file)))
		if parent, runs := launch.Parent(pid); runs {
			parents[pid] = parent
		}
	}
	return parents
}

func fromPS() map[int]int {
	parents := map[int]int{}
	table, _ := exec.Command("ps", "-A", "-o", "pid=", "-o", "ppid=", "-o", "stat=").Output()
	for line := range strings.Lines(string(table)) {
		var state string
		var pid, parent int
		if _, err := fmt.Sscan(line, &pid, &parent, &state); err == nil && !strings.HasPrefix(state, "Z") {
			parents[pid] = parent
		}
	}
	return parents
}

// executable returns the file that a process runs, or "" if it has ended.
func executable(pid int) string {
	if runtime.GOOS == "linux" {
		path, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid))
		return path
	}
	path, _ := exec.Command("ps", "-o", "comm=", "-p", strconv.Itoa(pid)).Output()
	return strings.TrimSpace(string(path))
}

// arguments returns the words of a process's command line, or none if it has ended.
func arguments(pid int) []string {
	line, err := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	if err != nil && runtime.GOOS != "linux" {
		line, _ = exec.Command("ps", "-o", "args=", "-p", strconv.Itoa(pid)).Output()
	}
	return strings.Fields(strings.ReplaceAll(string(line), "\x00", " "))
}

// lacks reports whether a process is known to have started without a variable, given as NAME=VALUE.
func lacks(pid int, variable string) bool {
	// A process that is starting or ending shows no variables, but no arguments either.
	started := len(arguments(pid)) > 0
	variables, err := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid))
	return started && err == nil && !slices.Contains(strings.Split(string(variables), "\x00"), variable) && len(arguments(pid)) > 0
}
