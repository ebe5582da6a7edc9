package cluster

import (
	"net/http"
	"net/url"

	"k8s.io/client-go/rest"
)

// Transport returns the API server's URL, and a transport that has the user's credentials.
func (c *Connection) Transport() (*url.URL, http.RoundTripper, error) {
	server, _, err := rest.DefaultServerUrlFor(c.config)
	if err != nil {
		return nil, nil, err
	}
	transport, err := rest.TransportFor(c.config)
	return server, transport, err
}
