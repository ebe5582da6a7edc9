package child

import (
	"bytes"
	"debug/buildinfo"
	"fmt"
	"os"
	"runtime/debug"
	"slices"
)

// A program is what an executable file is to the commands that run one.
type program int

const (
	// otherProgram is a shell, a compiler, a debugger, or a file that cannot be read.
	otherProgram program = iota
	plainOperator
	// earlyOperator is built on a release of envshard that has no shadows.
	earlyOperator
	// trustingOperator is built on a release that depends on a script to pass its variables on.
	trustingOperator
	shardedOperator
)

// Programs judges executable files, and reads each only once. It is not safe for concurrent use.
type Programs struct {
	// Shadow says that the operator is to be one.
	Shadow bool
	known  []knownProgram
}

type knownProgram struct {
	file os.FileInfo
	program
}

// Check refuses an operator that would work on objects that are not meant for it.
func (p *Programs) Check(path string) error {
	const use = "Use a build whose manager comes from controller.Options.NewManager"
	switch program := p.identify(path); {
	case program == plainOperator && p.Shadow:
		return fmt.Errorf("%s is not built on envshard, so it cannot be a shadow. %s, with AllowShadow set", path, use)
	case program == plainOperator:
		return fmt.Errorf("%s is not built on envshard, so it would reconcile every object beside production. %s. If it is not the operator, start it outside borrow", path, use)
	case program == earlyOperator && p.Shadow:
		return fmt.Errorf("%s is built on a release of envshard that has no shadows. Upgrade the library, and set controller.Options.AllowShadow", path)
	default:
		return nil
	}
}

func (p *Programs) identify(path string) program {
	file, err := os.Stat(path)
	if err != nil {
		return otherProgram
	}
	for _, k := range p.known {
		if os.SameFile(k.file, file) && k.file.ModTime().Equal(file.ModTime()) {
			return k.program
		}
	}
	program := identify(path)
	p.known = append(p.known, knownProgram{file, program})
	return program
}

// identify looks for the functions that make a manager, join an environment and
// start a shadow. A Go program has the names of those that it can call, for stack
// traces, even when it is stripped.
func identify(path string) program {
	const runtime = "sigs.k8s.io/controller-runtime"
	info, err := buildinfo.ReadFile(path)
	if err != nil || !slices.ContainsFunc(info.Deps, func(m *debug.Module) bool { return m.Path == runtime }) {
		return otherProgram
	}
	content, _ := os.ReadFile(path)
	calls := func(function string) bool { return bytes.Contains(content, append([]byte(function), 0)) }
	switch {
	case calls("envshard.dev/envshard/controller/internal/shadow.Connect"):
		if calls("envshard.dev/envshard/internal/launch.Restore") {
			return shardedOperator
		}
		return trustingOperator
	case !calls(runtime + "/pkg/manager.New"):
		return otherProgram
	case calls("envshard.dev/envshard/sharding.NewMember"):
		return earlyOperator
	default:
		return plainOperator
	}
}
