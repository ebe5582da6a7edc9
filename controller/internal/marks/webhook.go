package marks

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
)

// maxReview is the size beyond which controller-runtime refuses an admission request.
const maxReview = 7 << 20

// WebhookServers returns the server that the author's code gets, and the one that the manager runs.
// Admission webhooks see no marks: a defaulter that copies labels into a pod template would otherwise
// change it at each claim. Conversion webhooks must return the metadata that they got, so they see it whole.
func (g *Guard) WebhookServers(given webhook.Server) (forAuthor, toRun webhook.Server) {
	if given == nil {
		given = webhook.NewServer(webhook.Options{})
	}
	// Operators assert this type to set its options, so they must get no wrapper.
	if server, ok := given.(*webhook.DefaultServer); ok {
		return server, frontServer{server, g}
	}
	return hidingServer{given, g}, given
}

// A hidingServer wraps each hook as it is registered.
type hidingServer struct {
	webhook.Server
	guard *Guard
}

func (s hidingServer) Register(path string, hook http.Handler) {
	s.Server.Register(path, s.guard.admitting(hook))
}

// A frontServer listens in the place of a default server, which has no way to wrap its hooks.
type frontServer struct {
	*webhook.DefaultServer
	guard *Guard
}

func (s frontServer) Start(ctx context.Context) error {
	// The default server's StartedChecker fails until it has been started. After that it only dials the port.
	ended, end := context.WithCancel(ctx)
	end()
	if err := s.DefaultServer.Start(ended); err != nil {
		return err
	}
	options := s.Options
	options.WebhookMux = http.NewServeMux()
	options.WebhookMux.Handle("/", s.guard.admitting(s.WebhookMux()))
	return webhook.NewServer(options).Start(ctx)
}

func (g *Guard) admitting(hook http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) { g.admit(hook, w, request) })
}

func (g *Guard) admit(hook http.Handler, w http.ResponseWriter, request *http.Request) {
	body, _ := io.ReadAll(io.LimitReader(request.Body, maxReview)) // The hook meets the same error, below.
	var review admissionv1.AdmissionReview
	if !bytes.Contains(body, g.prefix) || json.Unmarshal(body, &review) != nil || review.Kind != "AdmissionReview" || review.Request == nil {
		request.Body = io.NopCloser(io.MultiReader(bytes.NewReader(body), request.Body))
		hook.ServeHTTP(w, request)
		return
	}
	for _, field := range []string{"object", "oldObject"} {
		body = editJSON(body, func(object []byte) []byte { return editObject(object, func(m *metav1.ObjectMeta) { g.Hide(m) }) }, "request", field)
	}
	request.Body, request.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	held := &heldReply{ResponseWriter: w}
	hook.ServeHTTP(held, request)

	// The hook has made its patch for the object without the marks.
	reply := held.body.Bytes()
	var answer admissionv1.AdmissionReview
	if json.Unmarshal(reply, &answer) == nil && answer.Response != nil && touchesWholeMap(answer.Response.Patch) {
		answer.Response.Patch = g.around(answer.Response.Patch, review.Request.Object.Raw)
		reply, _ = json.Marshal(answer) // It has just been unmarshalled.
	}
	w.Header().Del("Content-Length")
	if held.status != 0 {
		w.WriteHeader(held.status)
	}
	_, _ = w.Write(reply) // The API server reports a reply that is cut short.
}

// A heldReply keeps what a hook writes.
type heldReply struct {
	http.ResponseWriter
	status int
	body   bytes.Buffer
}

func (h *heldReply) WriteHeader(status int)         { h.status = status }
func (h *heldReply) Write(data []byte) (int, error) { return h.body.Write(data) }
