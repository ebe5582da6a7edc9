package main

import (
	"archive/tar"
	"bytes"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/crypto/x509roots/fallback/bundle"
)

const (
	// user is a number, so that the kubelet can verify runAsNonRoot.
	user = "65532:65532"
	// rootsPath is the first place where a Go program on Linux looks for CA certificates.
	rootsPath = "etc/ssl/certs/ca-certificates.crt"
)

// build returns an image for each architecture. Each has two files: the CA
// certificates and the program.
func build(o options) (v1.ImageIndex, error) {
	architectures := strings.Fields(strings.ReplaceAll(strings.ToLower(o.architectures), ",", " "))
	if len(architectures) == 0 {
		return nil, errors.New("no architecture is named: give amd64, arm64 or both")
	}
	certificates, err := layer(rootsPath, 0o644, roots())
	if err != nil {
		return nil, err
	}
	var index v1.ImageIndex = empty.Index
	for _, arch := range architectures {
		file, content, err := compile(o, arch)
		if err != nil {
			return nil, fmt.Errorf("cannot build %s for linux/%s: %w", o.pkg, arch, err)
		}
		program, err := layer(file, 0o755, content)
		if err != nil {
			return nil, err
		}
		config := &v1.ConfigFile{
			OS: "linux", Architecture: arch, RootFS: v1.RootFS{Type: "layers"},
			Config: v1.Config{Entrypoint: []string{"/" + file}, User: user},
		}
		image, err := mutate.ConfigFile(mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON), config)
		if err != nil {
			return nil, err
		}
		if image, err = mutate.AppendLayers(image, certificates, program); err != nil {
			return nil, err
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: config.Platform()}})
	}
	return index, nil
}

// compile returns the name that Go gives the program, and the program, linked statically.
func compile(o options, arch string) (file string, content []byte, err error) {
	out, err := os.MkdirTemp("", "image")
	if err != nil {
		return "", nil, err
	}
	defer os.RemoveAll(out)
	cmd := exec.Command("go", "build", "-C", o.dir, "-ldflags", o.ldflags, "-o", out+"/", o.pkg)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS=linux", "GOARCH="+arch)
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", nil, fmt.Errorf("%w\n%s", err, bytes.TrimSpace(output))
	}
	programs, err := os.ReadDir(out)
	if err != nil {
		return "", nil, err
	}
	if len(programs) != 1 {
		return "", nil, fmt.Errorf("that is %d programs, and an image has one", len(programs))
	}
	content, err = os.ReadFile(filepath.Join(out, programs[0].Name()))
	return programs[0].Name(), content, err
}

// roots returns Mozilla's CA certificates, in the version that go.mod pins. The
// build machine's own would differ between machines, and may include a private
// CA that the image's users never chose to trust.
func roots() []byte {
	var file []byte
	for root := range bundle.Roots() {
		// A PEM file cannot say "trusted only until this date", so such a root is left out.
		if root.Constraint == nil {
			file = append(file, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return file
}

// layer returns a layer with one file and its folders. They belong to root and
// have no date, so that the same content always has the same digest.
func layer(file string, mode int64, content []byte) (v1.Layer, error) {
	headers := []*tar.Header{{Name: file, Mode: mode, Size: int64(len(content))}}
	for dir := path.Dir(file); dir != "."; dir = path.Dir(dir) {
		headers = append([]*tar.Header{{Name: dir + "/", Mode: 0o755, Typeflag: tar.TypeDir}}, headers...)
	}
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, header := range headers {
		if err := w.WriteHeader(header); err != nil {
			return nil, err
		}
	}
	if _, err := w.Write(content); err != nil {
		return nil, err
	}
	if err := w.Close(); err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(archive.Bytes())), nil }
	return tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer), tarball.WithCompressedCaching)
}
