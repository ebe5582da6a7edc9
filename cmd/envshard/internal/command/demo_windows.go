package command

import (
	"context"
	"errors"
	"io"
)

// The private API server needs process groups and a POSIX shell.
var errNoSandbox = errors.New("the private API server does not run on Windows. Use the Linux build of envshard, in WSL")

func (a *app) runDemo(context.Context, *pageOptions) error { return errNoSandbox }

func runSandbox(context.Context, io.Writer) error { return errNoSandbox }
