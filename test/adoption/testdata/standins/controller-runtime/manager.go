// Package controllerruntime has what a program needs to make a manager, and no dependencies to load.
package controllerruntime

type (
	Config  struct{}
	Options struct{}
	Manager interface{}
)

var (
	GetConfigOrDie func() *Config
	NewManager     func(*Config, Options) (Manager, error)
	Log            struct{}
)
