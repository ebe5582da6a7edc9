// Package tool finds the programs that the sandbox, the tests and the Makefile
// run, and installs those that are missing into the user's cache directory.
package tool

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

const kubernetesVersion = "1.34"

// condaPackage returns the conda-forge package that has a program, or "".
func condaPackage(program string) string {
	switch program {
	case "kube-apiserver", "kube-controller-manager":
		return "kubernetes-server=" + kubernetesVersion
	case "kubectl":
		return "kubernetes-client=" + kubernetesVersion
	case "helm":
		return "kubernetes-helm=4.2"
	case "golangci-lint":
		return "golangci-lint=2.12"
	case "etcd", "kustomize", "prometheus":
		return program
	}
	return ""
}

// Find returns the absolute path of a program. It looks in KUBEBUILDER_ASSETS,
// on PATH and in envshard/tools/bin below the user's cache directory. Failing
// that, it installs the program with micromamba or else with setup-envtest,
// and says so on progress.
func Find(ctx context.Context, program string, progress io.Writer) (string, error) {
	if path, ok := in(os.Getenv("KUBEBUILDER_ASSETS"), program); ok {
		return path, nil
	}
	if path, err := exec.LookPath(program); err == nil {
		return filepath.Abs(path)
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("cannot find %s, and have nowhere to install it: %w", program, err)
	}
	prefix := filepath.Join(cache, "envshard", "tools")
	if condaPackage(program) == "" {
		if path, ok := in(filepath.Join(prefix, "bin"), program); ok {
			return path, nil
		}
		return "", fmt.Errorf("cannot find %s. Install it and put it on PATH", program)
	}

	path, err := fromConda(ctx, prefix, program, progress)
	if err == nil || ctx.Err() != nil {
		return path, err
	}
	fix := "Install micromamba (https://mamba.readthedocs.io), which fetches it from conda-forge, or put " + program + " on PATH"
	if slices.Contains([]string{"etcd", "kube-apiserver", "kubectl"}, program) {
		path, envtestErr := fromEnvtest(ctx, program, progress)
		if envtestErr == nil {
			return path, nil
		}
		err = fmt.Errorf("%w; %w", err, envtestErr)
		fix += ", or run: go install sigs.k8s.io/controller-runtime/tools/setup-envtest@latest"
	}
	return "", fmt.Errorf("cannot find or install %s: %w.\n%s", program, err, fix)
}

// in returns the path of a program if dir has it.
func in(dir, program string) (string, bool) {
	if dir == "" {
		return "", false
	}
	path, err := filepath.Abs(filepath.Join(dir, program))
	if err != nil {
		return "", false
	}
	_, err = exec.LookPath(path)
	return path, err == nil
}

// run returns an installer's standard output, or an error with its complaint.
func run(ctx context.Context, installer string, args ...string) (string, error) {
	out, err := exec.CommandContext(ctx, installer, args...).Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("%s failed (%w): %s", filepath.Base(installer), err, strings.TrimSpace(string(exit.Stderr)))
	}
	return strings.TrimSpace(string(out)), err
}
