package dryrun

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"path"
	"strings"

	jsonpatch "github.com/evanphx/json-patch/v5"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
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

// isScale reports whether the request is for a Scale, which is recorded as an
// object of its own. The other subresources are views of the whole object.
func (r *request) isScale() bool { return r.Subresource == "scale" }

func (r *request) collectionPath() string {
	if r.Namespace == "" || r.Resource == "namespaces" {
		return path.Join("/", r.APIPrefix, r.APIGroup, r.APIVersion, r.Resource)
	}
	return path.Join("/", r.APIPrefix, r.APIGroup, r.APIVersion, "namespaces", r.Namespace, r.Resource)
}

func (r *request) objectPath(name string) string {
	if r.isScale() {
		return path.Join(r.collectionPath(), name, r.Subresource)
	}
	return path.Join(r.collectionPath(), name)
}

// asJSON returns a body as JSON. Clients send the built-in kinds as protobuf, and an apply as YAML.
func asJSON(contentType string, body []byte) ([]byte, error) {
	switch {
	case contentType == runtime.ContentTypeProtobuf:
		decoded, kind, err := scheme.Codecs.UniversalDeserializer().Decode(body, nil, nil)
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

// applyTo returns what a create, update or patch would make of an object, before
// the server has had its say. An apply is taken for a merge patch.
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
		if typed, err = scheme.Scheme.New(current.GroupVersionKind()); err == nil {
			data, err = strategicpatch.StrategicMergePatch(encodeObject(current), data, typed)
		}
	default:
		data, err = jsonpatch.MergePatch(encodeObject(current), data)
	}
	if err != nil {
		return nil, err
	}
	if result := decodeObject(data); result != nil {
		return result, nil
	}
	return nil, errors.New("the body is not an object")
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

// refusal is for a request that the proxy does not pass on.
func refusal(reason string) reply {
	return failure(&apierrors.StatusError{ErrStatus: metav1.Status{
		Status: metav1.StatusFailure, Code: http.StatusForbidden, Reason: metav1.StatusReasonForbidden, Message: "not sent by envshard diff: " + reason,
	}})
}
