package feed

import (
	"context"
	"net/http"
)

type selectorKey struct{}

// withSelector sends a selector round controller-runtime's cache, which
// overwrites the one in a list's options with the author's.
func withSelector(ctx context.Context, selector string) context.Context {
	return context.WithValue(ctx, selectorKey{}, selector)
}

// Transport adds the selectors of [Feeds.Narrow] to the informers' requests.
func Transport(next http.RoundTripper) http.RoundTripper { return transport{next} }

type transport struct{ next http.RoundTripper }

// WrappedRoundTripper lets client-go reach the transport underneath.
func (t transport) WrappedRoundTripper() http.RoundTripper { return t.next }

func (t transport) RoundTrip(request *http.Request) (*http.Response, error) {
	selector, _ := request.Context().Value(selectorKey{}).(string)
	if selector == "" {
		return t.next.RoundTrip(request)
	}
	request = request.Clone(request.Context())
	query := request.URL.Query()
	if own := query.Get("labelSelector"); own != "" {
		selector = own + "," + selector
	}
	query.Set("labelSelector", selector)
	request.URL.RawQuery = query.Encode()
	return t.next.RoundTrip(request)
}
