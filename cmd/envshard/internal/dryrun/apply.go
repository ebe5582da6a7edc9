package dryrun

import (
	"encoding/json"
	"fmt"
	"net/http"
	"path"
	"strconv"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured/unstructuredscheme"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

// serverSideApply returns what an apply would make of a version that the server does not
// have, before defaults and admission. It uses the server's own code and schema. current may be nil.
func (u *upstream) serverSideApply(r *request, current object) (object, error) {
	applied, err := r.decodeBody()
	if err != nil {
		return nil, err
	}
	types, err := u.typeConverter(r)
	if err != nil {
		return nil, err
	}
	kind := applied.GroupVersionKind()
	fields, err := managedfields.NewDefaultCRDFieldManager(types, versionRenamer{}, unstructuredscheme.NewUnstructuredDefaulter(),
		unstructuredscheme.NewUnstructuredCreator(), kind, kind.GroupVersion(), r.Subresource, nil)
	if err != nil {
		return nil, err
	}
	if current = current.DeepCopy(); current == nil {
		current = &unstructured.Unstructured{}
		current.SetGroupVersionKind(kind)
	}
	query := r.http.URL.Query()
	force, _ := strconv.ParseBool(query.Get("force"))
	result, err := fields.Apply(current, applied, query.Get("fieldManager"), force)
	if err != nil {
		return nil, err
	}
	data, err := json.Marshal(result)
	if err != nil {
		return nil, err
	}
	return r.withoutStringData(decodeObject(data)), nil
}

// typeConverter has the schemas of the request's API group and version.
func (u *upstream) typeConverter(r *request) (managedfields.TypeConverter, error) {
	address := path.Join("/openapi/v3", r.APIPrefix, r.APIGroup, r.APIVersion)
	if known, ok := u.schemas.Load(address); ok {
		return known.(managedfields.TypeConverter), nil
	}
	var document struct {
		Components struct{ Schemas map[string]*spec.Schema }
	}
	answer := u.send(r, http.MethodGet, address, "", "", nil)
	err := answer.err()
	if err == nil {
		err = json.Unmarshal(answer.body, &document)
	}
	if err != nil {
		return nil, fmt.Errorf("envshard diff cannot read the schema at %s, which it needs for an apply on top of a dry run: %w", address, err)
	}
	types, err := managedfields.NewTypeConverter(document.Components.Schemas, true)
	if err == nil {
		u.schemas.Store(address, types)
	}
	return types, err
}

// versionRenamer converts an object as the server does for a CRD without a webhook.
// A field manager calls only this one of the interface's methods.
type versionRenamer struct{ runtime.ObjectConvertor }

func (versionRenamer) ConvertToVersion(in runtime.Object, target runtime.GroupVersioner) (runtime.Object, error) {
	out := in.DeepCopyObject()
	if kind, ok := target.KindForGroupVersionKinds([]schema.GroupVersionKind{in.GetObjectKind().GroupVersionKind()}); ok {
		out.GetObjectKind().SetGroupVersionKind(kind)
	}
	return out, nil
}
