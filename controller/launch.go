package controller

import "envshard.dev/envshard/internal/launch"

// A build that "envshard diff" or "envshard borrow" has started gets their variables back, whatever
// a script has done to them. In any other process this does nothing. NewManager would be too late:
// main has loaded a kubeconfig by then, and may have written with it.
func init() { launch.Restore() } //nolint:gochecknoinits // It must come before main.
