package wire

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
)

func TestParsePath(t *testing.T) {
	for path, want := range map[string]Target{
		"/api/v1/namespaces":                             {APIVersion: "v1", Resource: "namespaces"},
		"/api/v1/namespaces/a":                           {APIVersion: "v1", Resource: "namespaces", Name: "a"},
		"/api/v1/namespaces/a/finalize":                  {APIVersion: "v1", Resource: "namespaces", Name: "a", Subresource: "finalize"},
		"/api/v1/namespaces/api/secrets":                 {APIVersion: "v1", Resource: "secrets", Namespace: "api"},
		"/apis/g.io/v1/things/status/status":             {APIVersion: "g.io/v1", Resource: "things", Name: "status", Subresource: "status"},
		"/k8s/clusters/c/apis/g.io/v2/namespaces/a/xs/b": {APIVersion: "g.io/v2", Resource: "xs", Namespace: "a", Name: "b"},
		"/apis/g.io/v1":                                  {},
		"/":                                              {},
	} {
		if got, ok := ParsePath(path); got != want || ok != (want != Target{}) {
			t.Errorf("%s: got %+v, %t", path, got, ok)
		}
	}
}

func TestADeletesBodySaysWhetherItIsADryRun(t *testing.T) {
	for body, want := range map[string]bool{"": true, `{"dryRun":["All"]}`: true, `{}`: false} {
		req, err := http.NewRequestWithContext(t.Context(), http.MethodDelete, "/api/v1/nodes/a?dryRun=All", strings.NewReader(body))
		if err != nil {
			t.Fatal(err)
		}
		if w, _ := ReadWrite(req); w.DryRun != want {
			t.Errorf("with the body %q, DryRun is %t", body, w.DryRun)
		}
	}
}

func TestPeekPassesOnAReplyThatWasCutShort(t *testing.T) {
	cut := errors.New("cut")
	resp := &http.Response{Body: io.NopCloser(io.MultiReader(strings.NewReader("half"), iotest.ErrReader(cut)))}
	if body := Peek(resp); body != nil {
		t.Errorf("peeked %q", body)
	}
	if body, err := io.ReadAll(resp.Body); string(body) != "half" || !errors.Is(err, cut) {
		t.Errorf("the client read %q, %v", body, err)
	}
}
