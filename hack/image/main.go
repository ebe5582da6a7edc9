// Command image makes a container image of a Go program, with no container
// engine and no base image. It prints the image's digest.
//
//	image -name courier:v0.1.0 -archive courier.tar ./cmd/courier
//	image -name registry.example.com/courier:v0.1.0 -push ./cmd/courier
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

type options struct {
	// pkg is the main package, as "go build" in dir would be given it.
	dir, pkg, ldflags string
	// architectures are values of GOARCH, separated by commas or spaces.
	architectures string
	name, archive string
	push          bool
}

func main() {
	var o options
	flag.StringVar(&o.dir, "C", ".", "the folder in which to run go build")
	flag.StringVar(&o.ldflags, "ldflags", "-s -w", "the linker's flags")
	flag.StringVar(&o.architectures, "arch", "amd64,arm64", "the architectures, as GOARCH names them")
	flag.StringVar(&o.name, "name", "", "the image's REPOSITORY:TAG")
	flag.StringVar(&o.archive, "archive", "", "write an OCI archive to this file")
	flag.BoolVar(&o.push, "push", false, `push the image, with the credentials of "docker login" or "podman login"`)
	flag.Parse()
	if o.pkg = flag.Arg(0); flag.NArg() != 1 {
		fmt.Fprintln(os.Stderr, "Usage: image [flags] PACKAGE")
		flag.PrintDefaults()
		os.Exit(2)
	}
	digest, err := run(o)
	if err != nil {
		fmt.Fprintln(os.Stderr, "image:", err)
		os.Exit(1)
	}
	fmt.Println(digest)
}

func run(o options) (v1.Hash, error) {
	// A build takes minutes, so the arguments are checked first.
	tag, err := o.tag()
	if err != nil {
		return v1.Hash{}, err
	}
	index, err := build(o)
	if err != nil {
		return v1.Hash{}, err
	}
	if o.archive != "" {
		if err := writeArchive(o.archive, tag, index); err != nil {
			return v1.Hash{}, fmt.Errorf("cannot write %s: %w", o.archive, err)
		}
	}
	if o.push {
		if err := remote.WriteIndex(tag, index, remote.WithAuthFromKeychain(authn.DefaultKeychain)); err != nil {
			return v1.Hash{}, fmt.Errorf("cannot push %s: %w", tag, err)
		}
	}
	return index.Digest()
}

func (o options) tag() (name.Tag, error) {
	if o.archive == "" && !o.push {
		return name.Tag{}, errors.New("the image would go nowhere: give -archive, -push or both")
	}
	var rules []name.Option
	if o.push {
		// Otherwise a name with no registry would be pushed to Docker Hub.
		rules = append(rules, name.StrictValidation)
	}
	tag, err := name.NewTag(strings.TrimSpace(o.name), rules...)
	if err != nil {
		return tag, fmt.Errorf("cannot name an image %q: %w. A full name is like registry.example.com/courier:v0.1.0", o.name, err)
	}
	return tag, nil
}
