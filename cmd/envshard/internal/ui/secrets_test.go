package ui

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/client-go/rest"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/cmd/envshard/internal/terminal"
	"envshard.dev/envshard/internal/protocol/format"
)

func TestATextThatIsOfNoNamespaceQuotesNoSecretOfAny(t *testing.T) {
	const head = `"metadata":{"namespace":"vault","name":"login","uid":"1","resourceVersion":"1"}`
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		switch {
		case r.URL.Path == "/api/v1/namespaces/shop/secrets":
			fmt.Fprint(w, `{"apiVersion":"meta.k8s.io/v1","kind":"PartialObjectMetadataList","items":[]}`)
		case r.URL.Path != "/api/v1/secrets":
			http.NotFound(w, r)
		case strings.Contains(r.Header.Get("Accept"), "PartialObjectMetadataList"):
			fmt.Fprintf(w, `{"apiVersion":"meta.k8s.io/v1","kind":"PartialObjectMetadataList","items":[{%s}]}`, head)
		default:
			fmt.Fprintf(w, `{"apiVersion":"v1","kind":"SecretList","items":[{%s,"data":{"password":"aHVudGVyMg=="}}]}`, head)
		}
	}))
	defer server.Close()
	term := terminal.New(genericiooptions.IOStreams{Out: io.Discard, ErrOut: io.Discard})
	connection, err := cluster.Connect(t.Context(), &rest.Config{Host: server.URL}, nil, "test", term)
	if err != nil {
		t.Fatal(err)
	}
	s := &secrets{ctx: t.Context(), connection: connection, namespaces: map[string]*namespaceSecrets{}}
	shown := func() string {
		problems := []report.Problem{{Reason: report.WriteWar, Object: &report.Reference{Kind: "ClusterIssuer", Name: "ca"}, Message: "it writes hunter2"}}
		s.hideIn(problems)
		paused := s.hideInFacts(report.Explanation{
			Object: report.Reference{Namespace: "shop"}, Pauses: []report.Pause{{Of: report.OfOperator, Pause: format.Pause{Reason: "rotating hunter2"}}},
		})
		return problems[0].Message + ", " + paused.Pauses[0].Reason
	}

	if got := shown(); strings.Contains(got, "hunter2") {
		t.Errorf("before the Secrets are read, the page says %q", got)
	}
	s.refresh(t.Context())
	if got := shown(); got != "it writes ***, rotating ***" {
		t.Errorf("the page says %q", got)
	}
}
