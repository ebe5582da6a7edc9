package tool_test

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"envshard.dev/envshard/internal/sandbox/tool"
)

// bareMachine leaves nothing to be found, and returns the one directory on PATH
// and the directory that tools are installed in.
func bareMachine(t *testing.T) (path, installed string) {
	t.Helper()
	path = t.TempDir()
	for name, value := range map[string]string{
		"PATH": path, "HOME": t.TempDir(), "XDG_CACHE_HOME": "", "KUBEBUILDER_ASSETS": "", "MAMBA_EXE": "",
	} {
		t.Setenv(name, value)
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		t.Fatal(err)
	}
	return path, filepath.Join(cache, "envshard", "tools", "bin")
}

func script(t *testing.T, dir, name, body string) string {
	t.Helper()
	if err := os.MkdirAll(dir, 0o700); err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, []byte("#!/bin/sh\nPATH=/bin:/usr/bin\n"+body), 0o700); err != nil {
		t.Fatal(err)
	}
	return path
}

func expectFound(t *testing.T, program, want string) {
	t.Helper()
	if got, err := tool.Find(t.Context(), program, io.Discard); got != want || err != nil {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}

func TestEachPlaceOverridesTheOnesBefore(t *testing.T) {
	path, installed := bareMachine(t)
	envtest, assets := t.TempDir(), t.TempDir()
	t.Setenv("KUBEBUILDER_ASSETS", assets)
	script(t, path, "setup-envtest", "echo '"+envtest+"'")
	for _, dir := range []string{envtest, installed, path, assets} {
		expectFound(t, "etcd", script(t, dir, "etcd", ""))
	}
}

func TestMicromambaAddsEachProgramOnceBesideTheUsersOwn(t *testing.T) {
	path, installed := bareMachine(t)
	script(t, installed, "helm", "")
	script(t, path, "micromamba", `
[ -d "$5/conda-meta" ] || { echo Non-conda folder exists at prefix >&2; exit 1; }
for package; do :; done
echo "$1 $package" >>"$HOME/calls"
cp "$0" "$5/bin/${package%=*}"`)
	for _, program := range []string{"etcd", "etcd", "helm", "kustomize"} {
		expectFound(t, program, filepath.Join(installed, program))
	}
	calls, err := os.ReadFile(filepath.Join(os.Getenv("HOME"), "calls"))
	if want := "install etcd\ninstall kustomize\n"; string(calls) != want {
		t.Errorf("got %q, %v; want %q", calls, err, want)
	}
}

func TestTheErrorSaysWhatToInstall(t *testing.T) {
	path, _ := bareMachine(t)
	expectError := func(program string, wants ...string) {
		t.Helper()
		_, err := tool.Find(t.Context(), program, io.Discard)
		for _, want := range wants {
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want it to say %q", err, want)
			}
		}
	}
	expectError("kube-apiserver", "micromamba is not on PATH", "Install micromamba", "put kube-apiserver on PATH", "setup-envtest@latest")

	script(t, path, "micromamba", "echo no network >&2; exit 1")
	expectError("helm", "micromamba failed", "no network", "put helm on PATH")
}
