package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/client-go/rest"

	"envshard.dev/envshard/cmd/envshard/internal/terminal"
)

func TestNobodyWaitsForAListFromAnObserverThatHasEnded(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Has("watch") {
			<-r.Context().Done()
			return
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, `{"apiVersion":"coordination.k8s.io/v1","kind":"LeaseList","metadata":{"resourceVersion":"1"}}`)
	}))
	defer server.Close()
	connection, err := Connect(t.Context(), &rest.Config{Host: server.URL}, nil, "test", terminal.New(genericiooptions.IOStreams{Out: io.Discard, ErrOut: io.Discard}))
	if err != nil {
		t.Fatal(err)
	}
	watching, stop := context.WithCancel(t.Context())
	defer stop()
	observer, err := connection.Observe(watching, Operator{Name: "shopkeeper", LeaseNamespace: "shop"})
	if err != nil {
		t.Fatal(err)
	}
	stop()

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if err := observer.Refresh(ctx); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
