package child

import (
	"path/filepath"
	"regexp"
	"slices"
)

var (
	// isolators run a program without the environment that they were given, and wrappers with it.
	isolators = []string{"docker", "podman", "nerdctl", "kubectl", "oc", "ssh", "sudo", "doas", "su"}
	wrappers  = []string{"env", "timeout", "time", "nice", "nohup", "setsid", "stdbuf"}
	// wrapperArgument matches an option, a number or duration, a variable, or the name of a signal.
	wrapperArgument = regexp.MustCompile(`^(-|\d|\w+=|[A-Z_]+$)`)
	emptiesEnv      = regexp.MustCompile(`^(-|-[0v]*i\w*|--ignore-environment)$`)
)

// Isolator returns the program of a command line that would drop the variables given
// to it, or "". It knows the common ones, and cannot look into a script.
func Isolator(command []string) string {
	wrapper := ""
	for _, word := range command {
		switch name := filepath.Base(word); {
		case wrapper == "env" && emptiesEnv.MatchString(word):
			return wrapper
		case wrapper != "" && wrapperArgument.MatchString(word):
		case slices.Contains(isolators, name):
			return name
		case slices.Contains(wrappers, name):
			wrapper = name
		default:
			return ""
		}
	}
	return ""
}
