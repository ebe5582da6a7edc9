package child

import "errors"

// Supported returns an error, because Windows has no signal that asks a command
// to stop. An operator that is killed hands nothing over.
func Supported() error {
	return errors.New("envshard cannot run a command on Windows")
}

// No command starts, so there is nothing to signal.

func terminate([]int) {}

func kill([]int) {}
