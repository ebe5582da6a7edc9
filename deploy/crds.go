// Package deploy carries the manifests that programs install by themselves.
package deploy

import (
	"embed"
	"io/fs"
)

//go:embed crds/*.yaml
var files embed.FS

// CRDs returns courier's CustomResourceDefinitions, one YAML file for each kind.
func CRDs() fs.FS {
	// Sub fails only on a malformed path.
	crds, _ := fs.Sub(files, "crds")
	return crds
}
