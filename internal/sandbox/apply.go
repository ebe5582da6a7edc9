package sandbox

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// InstallCRDs applies every .yaml file in files, at any depth.
func (c *Cluster) InstallCRDs(ctx context.Context, files fs.FS) error {
	return fs.WalkDir(files, ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || path.Ext(name) != ".yaml" {
			return err
		}
		manifest, err := fs.ReadFile(files, name)
		if err != nil {
			return err
		}
		return c.Apply(ctx, manifest)
	})
}

// Apply applies a stream of YAML documents in order, server-side, as AdminUser.
// After a CRD it waits until clients can use the new kind.
func (c *Cluster) Apply(ctx context.Context, manifest []byte) error {
	admin, err := client.New(c.Config(), client.Options{})
	if err != nil {
		return err
	}
	documents := yaml.NewYAMLToJSONDecoder(bytes.NewReader(manifest))
	for {
		object := &unstructured.Unstructured{}
		if err := documents.Decode(&object.Object); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("cannot read the manifest: %w", err)
		}
		if len(object.Object) == 0 {
			continue
		}
		err := admin.Apply(ctx, client.ApplyConfigurationFromUnstructured(object), client.FieldOwner("sandbox"), client.ForceOwnership)
		if err == nil && object.GetKind() == "CustomResourceDefinition" {
			err = c.awaitKind(ctx, object)
		}
		if err != nil {
			return fmt.Errorf("cannot apply %s %s: %w", object.GetKind(), object.GetName(), err)
		}
	}
}

// awaitKind waits until a new client finds a CRD's kind and can list it.
// Discovery lags behind the Established condition, so that is not enough.
func (c *Cluster) awaitKind(ctx context.Context, crd *unstructured.Unstructured) error {
	// The server has accepted the CRD, so these fields are there.
	group, _, _ := unstructured.NestedString(crd.Object, "spec", "group")
	kind, _, _ := unstructured.NestedString(crd.Object, "spec", "names", "kind")
	var last error
	err := wait.PollUntilContextTimeout(ctx, pollInterval, startTimeout, true, func(ctx context.Context) (bool, error) {
		fresh, err := client.New(c.Config(), client.Options{})
		if err != nil {
			return false, err
		}
		last = list(ctx, fresh, schema.GroupKind{Group: group, Kind: kind})
		return last == nil, nil
	})
	return errors.Join(err, last)
}

func list(ctx context.Context, reader client.Client, kind schema.GroupKind) error {
	mapping, err := reader.RESTMapper().RESTMapping(kind)
	if err != nil {
		return err
	}
	objects := &unstructured.UnstructuredList{}
	objects.SetGroupVersionKind(mapping.GroupVersionKind)
	return reader.List(ctx, objects, client.Limit(1))
}
