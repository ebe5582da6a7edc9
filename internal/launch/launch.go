// Package launch gets the variables of "envshard diff" and "envshard borrow" to the
// build that they start, through a script that drops or changes them.
//
// The command keeps them in a file that is open under a fixed descriptor. Every process
// below it inherits that, whatever its environment, and also once its parent has ended.
// On Linux, one whose descriptors were closed finds the file in an ancestor.
//
// The command and the build may be of different releases, so the descriptor, the
// file's name and its format never change.
package launch

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"k8s.io/client-go/tools/clientcmd"
)

const (
	// LentToVariable names the one environment that a borrower may join.
	LentToVariable = "ENVSHARD_LENT_TO"
	// NamespacesVariable has the namespaces that the build's cache is limited to, separated by commas.
	NamespacesVariable = "ENVSHARD_LENT_NAMESPACES"
	// RestoredVariable is set in a build that has found the file, and so in the programs that it runs.
	RestoredVariable = "ENVSHARD_LAUNCHED"
)

const (
	// descriptor is above those that scripts use, and below the limit of 256 that macOS sets.
	descriptor = 231
	// magic starts the file's name, and is the first of its entries. They are separated by NUL.
	magic = "envshard-launch"
)

// Restore sets the variables of the command that has started this process, if one has.
// If they name a kubeconfig, it also takes the place of any that the command line names.
//
// The command recognises a build that does this by the function's name.
func Restore() {
	content, trusted := find()
	variables, found := strings.CutPrefix(content, magic+"\x00")
	if !found {
		return
	}
	for variable := range strings.SplitSeq(variables+"\x00"+RestoredVariable+"=true", "\x00") {
		name, value, _ := strings.Cut(variable, "=")
		// A kubeconfig can run a program, so another user's is not taken. The library's own
		// variables are enough to make NewManager refuse.
		if !trusted && !strings.HasPrefix(name, "ENVSHARD_") {
			continue
		}
		_ = os.Setenv(name, value) // It fails only for an empty name.
		if name == clientcmd.RecommendedConfigPathEnvVar {
			clientcmd.RecommendedConfigDir, clientcmd.RecommendedHomeFile = filepath.Dir(value), value
			replaceKubeconfigFlag(os.Args, value)
		}
	}
}

func replaceKubeconfigFlag(args []string, file string) {
	for i := 1; i < len(args); i++ {
		switch name, _, joined := strings.Cut(args[i], "="); {
		case name != "--kubeconfig" && name != "-kubeconfig":
		case joined:
			args[i] = name + "=" + file
		case i+1 < len(args):
			args[i+1] = file
		}
	}
}

// Parent returns the parent of a process, and whether that process still runs.
// It knows none but on Linux.
func Parent(pid int) (parent int, runs bool) {
	content, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	// The program's name comes first, in parentheses, and can hold anything.
	stat := string(content)
	var state string
	_, err := fmt.Sscan(stat[strings.LastIndexByte(stat, ')')+1:], &state, &parent)
	return parent, err == nil && state != "Z"
}
