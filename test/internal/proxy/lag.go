package proxy

import (
	"bytes"
	"context"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"time"
)

// A laggingBody hands on each piece of a stream some time after it has come. It reads on
// meanwhile, so the delays do not add up.
type laggingBody struct {
	io.Closer
	ctx    context.Context
	pieces chan piece
	rest   bytes.Reader
	err    error
}

type piece struct {
	data []byte
	err  error
	due  time.Time
}

func withLag(ctx context.Context, body io.ReadCloser, lag func() time.Duration) io.ReadCloser {
	b := &laggingBody{Closer: body, ctx: ctx, pieces: make(chan piece, 4096)}
	go func() {
		buffer := make([]byte, 32<<10)
		for err := error(nil); err == nil; {
			var n int
			n, err = body.Read(buffer)
			select {
			case b.pieces <- piece{bytes.Clone(buffer[:n]), err, time.Now().Add(lag())}:
			case <-ctx.Done():
				return
			}
		}
	}()
	return b
}

func (b *laggingBody) Read(buffer []byte) (int, error) {
	for b.rest.Len() == 0 {
		if b.err != nil {
			return 0, b.err
		}
		select {
		case next := <-b.pieces:
			if err := sleep(b.ctx, time.Until(next.due)); err != nil {
				return 0, err
			}
			b.rest.Reset(next.data)
			b.err = next.err
		case <-b.ctx.Done():
			return 0, b.ctx.Err()
		}
	}
	return b.rest.Read(buffer)
}

// LagEtcd stands in front of etcd, and holds up what its watches carry. An API server behind
// it answers requests at once, and has a watch cache that lags.
func LagEtcd(etcd *url.URL, lag func() time.Duration) *httptest.Server {
	var grpc http.Protocols
	grpc.SetUnencryptedHTTP2(true)
	server := httptest.NewUnstartedServer(&httputil.ReverseProxy{
		Transport: &http.Transport{Protocols: &grpc}, FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0),
		Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(etcd) },
		ModifyResponse: func(response *http.Response) error {
			if request := response.Request; request.URL.Path == "/etcdserverpb.Watch/Watch" {
				response.Body = withLag(request.Context(), response.Body, lag)
			}
			return nil
		},
	})
	server.Config.Protocols = &grpc
	server.Start()
	return server
}
