package dryrun

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"path"
	"strings"
	"sync"

	jsonpatch "github.com/evanphx/json-patch/v5"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/types"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/yaml"
)

// An object is nil if it does not exist.
type object = *unstructured.Unstructured

// decodeObject returns nil for anything but a JSON object.
func decodeObject(data []byte) object {
	var o unstructured.Unstructured
	if utiljson.Unmarshal(data, &o.Object) != nil || o.Object == nil {
		return nil
	}
	return &o
}

func encodeObject(o object) []byte {
	if o == nil {
		return []byte("{}")
	}
	data, _ := json.Marshal(o.Object) // It came from JSON.
	return data
}

// A request is one of the shadow's.
type request struct {
	apirequest.RequestInfo
	http *http.Request
	// reconcile is the ID of the one that makes it, or "" if that is not known.
	reconcile string
	// contentType and body are set by readBody.
	contentType string
	body        []byte
}

func (r *request) readBody() (err error) {
	r.contentType, _, _ = strings.Cut(r.http.Header.Get("Content-Type"), ";")
	r.body, err = io.ReadAll(r.http.Body)
	return err
}

func (r *request) resource() schema.GroupResource {
	return schema.GroupResource{Group: r.APIGroup, Resource: r.Resource}
}

func (r *request) isSecret() bool { return r.resource() == schema.GroupResource{Resource: "secrets"} }

func (r *request) isEvent() bool {
	return r.Resource == "events" && (r.APIGroup == "" || r.APIGroup == "events.k8s.io")
}

// isReview reports whether the request is a question, such as whether a user has a permission.
func (r *request) isReview() bool {
	return r.APIGroup == "authorization.k8s.io" || r.APIGroup == "authentication.k8s.io"
}

func (r *request) isApply() bool { return r.contentType == string(types.ApplyYAMLPatchType) }

// isDryRunAlready reports whether the operator itself meant the write to change nothing.
func (r *request) isDryRunAlready() bool {
	if r.http.Method == http.MethodDelete && len(r.body) > 0 {
		options, _ := deleteOptions(r.contentType, r.body) // send reports the error.
		return len(options.DryRun) > 0
	}
	return r.http.URL.Query().Has("dryRun")
}

func (r *request) key() key {
	k := key{r.resource().WithVersion(r.APIVersion), r.Namespace, r.Name, r.Subresource == "scale"}
	if r.resource() == (schema.GroupResource{Resource: "namespaces"}) {
		k.namespace = "" // The parser takes a namespace to be in itself.
	}
	return k
}

// keyOf names an item of the request's collection.
func (r *request) keyOf(item object) key {
	return key{resource: r.key().resource, namespace: item.GetNamespace(), name: item.GetName()}
}

func (r *request) collectionPath(namespace string) string {
	if namespace == "" {
		return path.Join("/", r.APIPrefix, r.APIGroup, r.APIVersion, r.Resource)
	}
	return path.Join("/", r.APIPrefix, r.APIGroup, r.APIVersion, "namespaces", namespace, r.Resource)
}

func (r *request) objectPath() string {
	k := r.key()
	if k.scale {
		return path.Join(r.collectionPath(k.namespace), k.name, r.Subresource)
	}
	return path.Join(r.collectionPath(k.namespace), k.name)
}

// builtIn has the kinds that clients send as protobuf, and that take a strategic merge patch.
var builtIn = sync.OnceValue(func() *runtime.Scheme {
	kinds := runtime.NewScheme()
	_, _ = scheme.AddToScheme(kinds), apiextensionsv1.AddToScheme(kinds) // They fail only on a kind that is there already.
	return kinds
})

// asJSON returns a body as JSON. Clients send the built-in kinds as protobuf, and an apply as YAML.
func asJSON(contentType string, body []byte) ([]byte, error) {
	switch {
	case contentType == runtime.ContentTypeProtobuf:
		decoded, kind, err := protobuf.NewSerializer(builtIn(), builtIn()).Decode(body, nil, nil)
		if err != nil {
			return nil, err
		}
		decoded.GetObjectKind().SetGroupVersionKind(*kind)
		return json.Marshal(decoded)
	case json.Valid(body):
		return body, nil
	default:
		return yaml.YAMLToJSON(body)
	}
}

var errNoObject = errors.New("the body is not an object")

func (r *request) decodeBody() (object, error) {
	data, err := asJSON(r.contentType, r.body)
	if o := decodeObject(data); o != nil {
		return o, nil
	}
	return nil, cmp.Or(err, errNoObject)
}

// applyTo returns what a create, update or patch would make of an object, before the server has had its say.
func (r *request) applyTo(current object) (object, error) {
	data, err := asJSON(r.contentType, r.body)
	switch {
	case err != nil, r.Verb != "patch":
	case r.contentType == string(types.JSONPatchType):
		var patch jsonpatch.Patch
		if patch, err = jsonpatch.DecodePatch(data); err == nil {
			data, err = patch.Apply(encodeObject(current))
		}
	case r.contentType == string(types.StrategicMergePatchType):
		var typed runtime.Object
		if typed, err = builtIn().New(current.GroupVersionKind()); err == nil {
			data, err = strategicpatch.StrategicMergePatch(encodeObject(current), data, typed)
		}
	default:
		data, err = jsonpatch.MergePatch(encodeObject(current), data)
	}
	if result := decodeObject(data); result != nil && err == nil {
		return r.withoutStringData(result), nil
	}
	return nil, cmp.Or(err, errNoObject)
}

// withoutStringData moves a Secret's stringData into its data, as the server does first of all.
func (r *request) withoutStringData(o object) object {
	if values, found, _ := unstructured.NestedStringMap(o.Object, "stringData"); found && r.isSecret() {
		delete(o.Object, "stringData")
		for name, value := range values {
			_ = unstructured.SetNestedField(o.Object, base64.StdEncoding.EncodeToString([]byte(value)), "data", name) // The server refuses data that is no map.
		}
	}
	return o
}

// A reply is the API server's, or one made here. Its body is JSON, which clients
// take also when they have asked for protobuf.
type reply struct {
	code   int
	header http.Header
	body   []byte
}

func (r reply) ok() bool { return r.code < http.StatusMultipleChoices }

// status returns why a request failed.
func (r reply) status() (status metav1.Status) {
	if json.Unmarshal(r.body, &status) != nil || status.Message == "" {
		status.Message = fmt.Sprintf("the server answered %d %s", r.code, http.StatusText(r.code))
	}
	return status
}

// err is nil if the request succeeded.
func (r reply) err() error {
	if r.ok() {
		return nil
	}
	return &apierrors.StatusError{ErrStatus: r.status()}
}

func (r reply) send(w http.ResponseWriter) {
	maps.Copy(w.Header(), r.header)
	w.Header().Set("Content-Type", runtime.ContentTypeJSON)
	w.Header().Del("Content-Length")
	w.WriteHeader(r.code)
	_, _ = w.Write(r.body) // The shadow may have hung up.
}

func success(o object) reply { return reply{http.StatusOK, http.Header{}, encodeObject(o)} }

func failure(err *apierrors.StatusError) reply {
	status := err.Status()
	status.APIVersion, status.Kind = "v1", "Status"
	body, _ := json.Marshal(status) // A Status always marshals.
	return reply{int(status.Code), http.Header{}, body}
}

func notFound(r *request) reply { return failure(apierrors.NewNotFound(r.resource(), r.Name)) }

// refusal is for a request that the proxy does not pass on.
func refusal(reason string) reply {
	return failure(&apierrors.StatusError{ErrStatus: metav1.Status{
		Status: metav1.StatusFailure, Code: http.StatusForbidden, Reason: metav1.StatusReasonForbidden, Message: "not sent by envshard diff: " + reason,
	}})
}
