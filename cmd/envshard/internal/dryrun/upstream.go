package dryrun

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"

	"envshard.dev/envshard/cmd/envshard/internal/mask"
)

// upstream is the API server. Only two functions reach it: forward, which takes
// reads, and send, which makes anything else a dry run.
type upstream struct {
	server    *url.URL
	transport http.RoundTripper
	secrets   *mask.Values
	// doubts has the answers of doubtDryRun, by the name of the APIService.
	doubts sync.Map
	// schemas has the answers of typeConverter, by their path.
	schemas sync.Map
}

// forward passes a read on, and streams its reply.
func (u *upstream) forward(w http.ResponseWriter, r *request) {
	proxy := httputil.ReverseProxy{
		Transport: u.transport, ErrorLog: log.New(io.Discard, "", 0),
		Rewrite: func(pair *httputil.ProxyRequest) { pair.SetURL(u.server) },
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			failure(apierrors.NewServiceUnavailable(err.Error())).send(w)
		},
	}
	if r.isSecret() {
		// Ask for plain JSON, in which the values can be found.
		accepted := slices.DeleteFunc(strings.Split(r.http.Header.Get("Accept"), ","), func(t string) bool { return !strings.Contains(t, runtime.ContentTypeJSON) })
		r.http.Header.Set("Accept", strings.Join(append(accepted, runtime.ContentTypeJSON), ","))
		r.http.Header.Del("Accept-Encoding")
		proxy.ModifyResponse = func(response *http.Response) error {
			if strings.HasPrefix(response.Header.Get("Content-Type"), runtime.ContentTypeJSON) {
				response.Header.Del("Content-Length")
				response.Body = &learningBody{Closer: response.Body, documents: json.NewDecoder(response.Body), secrets: u.secrets}
			}
			return nil
		}
	}
	proxy.ServeHTTP(w, r.http)
}

// A learningBody notes the values in each JSON document before the shadow gets it.
type learningBody struct {
	io.Closer
	documents *json.Decoder
	secrets   *mask.Values
	unread    bytes.Reader
}

func (b *learningBody) Read(p []byte) (int, error) {
	if b.unread.Len() == 0 {
		var document json.RawMessage
		if err := b.documents.Decode(&document); err != nil {
			return 0, err
		}
		b.secrets.Learn(document)
		b.unread.Reset(append(document, '\n'))
	}
	return b.unread.Read(p)
}

// get reads an object on behalf of a request. It is nil if the reply is not ok.
func (u *upstream) get(r *request, path, query string) (object, reply) {
	answer := u.send(r, http.MethodGet, path, query, "", nil)
	if !answer.ok() {
		return nil, answer
	}
	return decodeObject(answer.body), answer
}

// sendAsIs makes a dry run of the shadow's own request.
func (u *upstream) sendAsIs(r *request) reply {
	return u.send(r, r.http.Method, r.Path, r.http.URL.RawQuery, r.contentType, r.body)
}

// send makes a request with the headers of the shadow's.
func (u *upstream) send(r *request, method, path, query, contentType string, body []byte) reply {
	target := u.server.JoinPath()
	target.Path, target.RawQuery = strings.TrimSuffix(u.server.Path, "/")+path, query
	if method != http.MethodGet {
		options := target.Query()
		options.Set("dryRun", metav1.DryRunAll)
		target.RawQuery = options.Encode()
	}
	// The server ignores the query of a DELETE that has a body, and client-go always sends one.
	if method == http.MethodDelete && len(body) > 0 {
		options, err := deleteOptions(contentType, body)
		if err != nil {
			return refusal("cannot read the options of a DELETE: " + err.Error())
		}
		options.TypeMeta, options.DryRun = metav1.TypeMeta{}, []string{metav1.DryRunAll}
		body, _ = json.Marshal(options) // They always marshal.
		contentType = runtime.ContentTypeJSON
	}
	out, err := http.NewRequestWithContext(r.http.Context(), method, target.String(), bytes.NewReader(body))
	if err != nil {
		return refusal(err.Error())
	}
	out.Header = r.http.Header.Clone()
	out.Header.Del("Accept-Encoding")
	out.Header.Set("Accept", runtime.ContentTypeJSON)
	out.Header.Set("Content-Type", contentType)
	response, err := u.transport.RoundTrip(out)
	if err != nil {
		return failure(apierrors.NewServiceUnavailable(err.Error()))
	}
	defer response.Body.Close()
	answer := reply{code: response.StatusCode, header: response.Header}
	if answer.body, err = io.ReadAll(response.Body); err != nil {
		return failure(apierrors.NewServiceUnavailable(err.Error()))
	}
	if r.isSecret() {
		u.secrets.Learn(answer.body)
	}
	return answer
}

func deleteOptions(contentType string, body []byte) (options metav1.DeleteOptions, _ error) {
	data, err := asJSON(contentType, body)
	if err != nil {
		return options, err
	}
	return options, json.Unmarshal(data, &options)
}

// doubtDryRun says why a write must not be sent, or returns "". kube-apiserver
// honours a dry run for its own kinds and for custom resources. A server behind
// an APIService is free to ignore it. The trusted groups pass if the user may
// not read APIServices.
func (u *upstream) doubtDryRun(r *request, trusted []string) string {
	if scheme.Scheme.IsGroupRegistered(r.APIGroup) {
		return ""
	}
	name := r.APIVersion + "." + r.APIGroup
	if doubt, known := u.doubts.Load(name); known {
		return doubt.(string)
	}
	var doubt string
	switch service, answer := u.get(r, "/apis/apiregistration.k8s.io/v1/apiservices/"+name, ""); {
	case service != nil:
		if _, aggregated, _ := unstructured.NestedString(service.Object, "spec", "service", "name"); aggregated {
			doubt = fmt.Sprintf("%s has an API server of its own, which may ignore a dry run", name)
		}
	case answer.code == http.StatusForbidden && slices.Contains(trusted, r.APIGroup):
	case answer.code == http.StatusNotFound:
		return "" // Nobody serves it, as the server will say.
	default:
		return fmt.Sprintf("cannot tell whether %s has an API server of its own, which may ignore a dry run: %s", name, answer.status().Message)
	}
	u.doubts.Store(name, doubt)
	return doubt
}
