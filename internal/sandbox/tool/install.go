package tool

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"
)

// fromConda returns a program of the conda environment at prefix, and installs
// it there first if need be.
func fromConda(ctx context.Context, prefix, program string, progress io.Writer) (string, error) {
	// Test packages start together, and none may run a half-written file.
	unlock, err := lock(ctx, prefix+".lock")
	if err != nil {
		return "", err
	}
	defer unlock()
	bin := filepath.Join(prefix, "bin")
	if path, ok := in(bin, program); ok {
		return path, nil
	}

	// micromamba's own installer makes it a shell function, and sets MAMBA_EXE.
	micromamba, err := exec.LookPath("micromamba")
	if err != nil {
		if micromamba, err = exec.LookPath(os.Getenv("MAMBA_EXE")); err != nil {
			return "", errors.New("micromamba is not on PATH")
		}
	}
	// This makes the prefix an environment. "micromamba create" would refuse one
	// in which the user has put a program.
	if err := os.MkdirAll(filepath.Join(prefix, "conda-meta"), 0o750); err != nil {
		return "", err
	}
	fmt.Fprintf(progress, "Installing %s from conda-forge into %s\n", condaPackage(program), prefix)
	_, err = run(ctx, micromamba, "install", "--yes", "--quiet", "--prefix", prefix,
		"--override-channels", "--channel", "conda-forge", condaPackage(program))
	if err != nil {
		return "", err
	}
	if path, ok := in(bin, program); ok {
		return path, nil
	}
	return "", fmt.Errorf("the package %s has no %s for this platform", condaPackage(program), program)
}

// fromEnvtest returns a program from controller-runtime's test assets.
func fromEnvtest(ctx context.Context, program string, progress io.Writer) (string, error) {
	setup, err := exec.LookPath("setup-envtest")
	if err != nil {
		return "", errors.New("setup-envtest is not on PATH")
	}
	fmt.Fprintf(progress, "Getting %s from setup-envtest\n", program)
	dir, err := run(ctx, setup, "use", "--print", "path", kubernetesVersion+".x")
	if err != nil {
		return "", err
	}
	if path, ok := in(dir, program); ok {
		return path, nil
	}
	return "", fmt.Errorf("setup-envtest left no %s in %s", program, dir)
}

// lock takes an exclusive lock on a file. It polls, because a blocked flock
// cannot be cancelled.
func lock(ctx context.Context, path string) (unlock func(), err error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	unlock = func() { _ = file.Close() }
	for {
		err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if err == nil {
			return unlock, nil
		}
		if !errors.Is(err, syscall.EWOULDBLOCK) {
			unlock()
			return nil, fmt.Errorf("cannot lock %s: %w", path, err)
		}
		select {
		case <-ctx.Done():
			unlock()
			return nil, context.Cause(ctx)
		case <-time.After(100 * time.Millisecond):
		}
	}
}
