package marks

import (
	"context"
	"errors"
	"net/http"
	"strings"

	"envshard.dev/envshard/internal/wire"
)

// Transport hides the marks in every reply, and keeps every write from changing them,
// whichever client sends it and under whatever context. Only a request that has passed
// [Show] goes through untouched.
func (g *Guard) Transport(next http.RoundTripper) http.RoundTripper { return transport{g, next} }

type transport struct {
	*Guard
	next http.RoundTripper
}

// WrappedRoundTripper lets client-go reach the transport underneath.
func (t transport) WrappedRoundTripper() http.RoundTripper { return t.next }

func (t transport) RoundTrip(request *http.Request) (response *http.Response, err error) {
	if request.Context().Value(shownKey{}) != nil {
		return t.next.RoundTrip(request)
	}
	target, ok := wire.ParsePath(request.URL.Path)
	if !ok || target.Streams() || target.Subresource == "log" || target.Subresource == "scale" {
		return t.next.RoundTrip(request)
	}
	if strings.Contains(request.Header.Get("Accept"), "cbor") {
		// A client that has client-go's feature gate for CBOR reads JSON too.
		request = request.Clone(request.Context())
		request.Header.Set("Accept", "application/json")
	}
	if request.Method == http.MethodGet || request.Method == http.MethodDelete {
		response, err = t.next.RoundTrip(request)
	} else {
		response, err = t.write(request, target)
	}
	switch read, failed := errors.AsType[failedRead](err); {
	case failed:
		return read.response, nil
	case err != nil:
	case response.StatusCode == http.StatusConflict:
		t.withheld.conflicted(target.Namespace, target.Name)
	case response.StatusCode < http.StatusMultipleChoices:
		t.hideIn(response, request, target)
	}
	return response, err
}

type shownKey struct{}

// Show returns the transport for the library's own clients, which need the marks.
// It shares its connections with next.
func Show(next http.RoundTripper) http.RoundTripper { return shown{next} }

type shown struct{ next http.RoundTripper }

func (s shown) RoundTrip(request *http.Request) (*http.Response, error) {
	return s.next.RoundTrip(request.WithContext(context.WithValue(request.Context(), shownKey{}, true)))
}

// WrappedRoundTripper lets client-go reach the transport underneath.
func (s shown) WrappedRoundTripper() http.RoundTripper { return s.next }

type labelsKey struct{}

// WithLabel returns a context under which a write also sets a label that is a mark.
func WithLabel(ctx context.Context, key, value string) context.Context {
	return context.WithValue(ctx, labelsKey{}, map[string]string{key: value})
}

func labelsFor(request *http.Request) map[string]string {
	labels, _ := request.Context().Value(labelsKey{}).(map[string]string)
	return labels
}
