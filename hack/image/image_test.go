package main

import (
	"archive/tar"
	"bytes"
	"crypto/x509"
	"debug/elf"
	"errors"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/validate"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAPushedImageHasAStaticProgramAndRootsForEachArchitecture(t *testing.T) {
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	tag, err := name.NewTag(server.Listener.Addr().String() + "/team/pause:v1")
	must(t, err)
	digest, err := run(options{dir: ".", pkg: "./pause", architectures: "amd64, ARM64", name: tag.Name(), push: true})
	must(t, err)

	index, err := remote.Index(tag)
	must(t, err)
	must(t, validate.Index(index))
	if got, err := index.Digest(); err != nil || got != digest {
		t.Errorf("the registry has %s (%v), but %s was printed", got, err, digest)
	}
	for arch, machine := range map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64} {
		image, err := remote.Image(tag, remote.WithPlatform(v1.Platform{OS: "linux", Architecture: arch}))
		must(t, err)
		config, err := image.ConfigFile()
		must(t, err)
		if c := config.Config; c.User != "65532:65532" || !slices.Equal(c.Entrypoint, []string{"/pause"}) {
			t.Errorf("%s runs %q as %q", arch, c.Entrypoint, c.User)
		}
		files := filesOf(t, image)
		program, err := elf.NewFile(bytes.NewReader(files["pause"]))
		must(t, err)
		if dynamic := program.Section(".interp") != nil; dynamic || program.Machine != machine {
			t.Errorf("the program of %s is for %s, dynamic: %t", arch, program.Machine, dynamic)
		}
		pem := files["etc/ssl/certs/ca-certificates.crt"]
		if count := bytes.Count(pem, []byte("BEGIN CERTIFICATE")); count < 50 || !x509.NewCertPool().AppendCertsFromPEM(pem) {
			t.Errorf("%s has %d CA certificates, or none that can be read", arch, count)
		}
	}
}

func filesOf(t *testing.T, image v1.Image) map[string][]byte {
	t.Helper()
	content := mutate.Extract(image)
	defer content.Close()
	files := map[string][]byte{}
	for r := tar.NewReader(content); ; {
		header, err := r.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		must(t, err)
		files[header.Name], err = io.ReadAll(r)
		must(t, err)
	}
}

func TestAnArchiveNamesItsImageAndTheSameSourceGivesTheSameDigest(t *testing.T) {
	dir := t.TempDir()
	o := options{dir: ".", pkg: "./pause", architectures: runtime.GOARCH, name: "pause:v1", archive: filepath.Join(dir, "new folder", "pause.tar")}
	digest, err := run(o)
	must(t, err)
	if again, err := run(o); err != nil || again != digest {
		t.Errorf("got %s, and then %s (%v)", digest, again, err)
	}
	must(t, exec.Command("tar", "-xf", o.archive, "-C", dir).Run())
	index, err := layout.ImageIndexFromPath(dir)
	must(t, err)
	must(t, validate.Index(index))
	manifest, err := index.IndexManifest()
	must(t, err)
	if m := manifest.Manifests; len(m) != 1 || m[0].Digest != digest || m[0].Annotations["io.containerd.image.name"] != "docker.io/library/pause:v1" {
		t.Errorf("the archive has %+v", m)
	}
}

func TestBadArgumentsAreNamed(t *testing.T) {
	archive := filepath.Join(t.TempDir(), "image.tar")
	for want, o := range map[string]options{
		"go nowhere":           {name: "pause:v1"},
		"A full name is like":  {name: "pause:v1+dirty", archive: archive},
		"no architecture":      {name: "pause:v1", archive: archive, architectures: " , "},
		"linux/x86":            {name: "pause:v1", archive: archive, architectures: "x86", dir: ".", pkg: "./pause"},
		"cannot build ./typo ": {name: "pause:v1", archive: archive, architectures: runtime.GOARCH, dir: ".", pkg: "./typo"},
	} {
		if _, err := run(o); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
	if _, err := os.Stat(archive); err == nil {
		t.Error("an archive was written all the same")
	}
	if _, err := (options{name: "team/pause:v1", push: true}).tag(); err == nil {
		t.Error("a push to a name with no registry was accepted")
	}
}
