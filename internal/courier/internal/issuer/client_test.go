package issuer

import (
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/oauth2"
)

const secret = "s3cret+/ text"

// serve returns a client for a server with odd replies, and the count of its requests.
func serve(t *testing.T, handler http.HandlerFunc) (*Client, Credentials, *atomic.Int64) {
	var requests atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		handler(w, r)
	}))
	t.Cleanup(server.Close)
	c, err := NewClient([]string{server.URL + "/oauth"})
	if err != nil {
		t.Fatal(err)
	}
	return c, Credentials{"id", secret, server.URL + "/oauth/token", server.URL + "/oauth/revoke"}, &requests
}

// reply takes headers as names and values in turn.
func reply(status int, body string, headers ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		for i := 0; i < len(headers); i += 2 {
			w.Header().Set(headers[i], headers[i+1])
		}
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

func unsignedJWT(claims string) string {
	return "e30." + base64.RawURLEncoding.EncodeToString([]byte(claims)) + ".c2ln"
}

func TestAJWTGetsTheTimeThatItHasLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		at := func(offset int) time.Time { return time.Now().Add(time.Duration(offset) * time.Second) }
		// Times are in seconds from now. A want of 0 is a token that has expired.
		for name, c := range map[string]struct {
			claims, age        string
			expiry, date, want int
		}{
			"from a cache":             {`{"iat":1,"exp":%d}`, "", 10, 0, 10},
			"quoted, with an odd iat":  {`{"iat":"today","exp":"%d"}`, "", 10, 0, 10},
			"with the reply's Date":    {`{"exp":%d}`, "", 10, -3590, 10},
			"issuer's clock is ahead":  {`{"exp":%d}`, "", 7210, 7200, 10},
			"issuer's clock is behind": {`{"exp":%d}`, "", -7190, -7200, 10},
			"Date is wrong":            {`{"exp":%d}`, "", 10, 7200, 10},
			"longer than expires_in":   {`{"exp":%d}`, "", 7200, 0, 3600},
			"in milliseconds":          {`{"exp":%d000}`, "", 10, 0, 3600},
			"expired":                  {`{"exp":%d}`, "", -1, 0, 0},
			"expired in an HTTP cache": {`{"exp":%d}`, "100", -1, -100, 0},
		} {
			token := &oauth2.Token{AccessToken: unsignedJWT(fmt.Sprintf(c.claims, at(c.expiry).Unix()))}
			header := http.Header{"Date": {at(c.date).UTC().Format(http.TimeFormat)}, "Age": {c.age}}
			got, err := lifetime(token.WithExtra(url.Values{"expires_in": {"3600"}}), header)
			if got != time.Duration(c.want)*time.Second || errors.Is(err, errExpired) != (c.want == 0) {
				t.Errorf("%s: got %s, %v, want %ds", name, got, err, c.want)
			}
		}
	})
}

func TestARevocationIsJudgedByItsBodyToo(t *testing.T) {
	for _, c := range []struct {
		status  int
		body    string
		revoked bool
	}{
		{200, `{}`, true},
		{204, ``, true},
		{400, `{"error":"invalid_token"}`, true},
		{401, `{"error":"invalid_token"}`, false},
		{200, `{"error":"invalid_client"}`, false},
	} {
		client, credentials, _ := serve(t, reply(c.status, c.body))
		if err := client.Revoke(t.Context(), credentials, "t"); (err == nil) != c.revoked {
			t.Errorf("%d %s: got %v", c.status, c.body, err)
		}
	}
}

func TestLifetime(t *testing.T) {
	now := time.Now().Unix()
	jwt := unsignedJWT(fmt.Sprintf(`{"iat":%d,"exp":%d}`, now+1000, now+1060))
	for body, want := range map[string]time.Duration{
		`{"access_token":"t","expires_in":90}`:               90 * time.Second,
		`{"access_token":"t","expires_in":"90"}`:             90 * time.Second,
		`{"access_token":"t","expires_in":31536000}`:         365 * 24 * time.Hour,
		`{"access_token":"t","expires_in":9000000000000000}`: (1<<32 - 1) * time.Second,
		`{"access_token":"t","expires_in":90.5}`:             90 * time.Second,
		`{"access_token":"t","expires_in":""}`:               0,
		`{"access_token":"t","expires_in":0}`:                0,
		`{"access_token":"t","expires_in":-1}`:               0,
		`{"access_token":"t","expires_in":null}`:             0,
		`{"access_token":"t"}`:                               0,
		`access_token=t&expires_in=90`:                       90 * time.Second,
		`access_token=t&expires_in=NaN`:                      0,
		`access_token=t`:                                     0,
		`{"access_token":"` + jwt + `"}`:                     time.Minute,
		`{"access_token":"` + jwt + `","expires_in":3600}`:   time.Minute,
		`{"access_token":"` + jwt + `","expires_in":30}`:     30 * time.Second,
	} {
		encoding := "application/json"
		if body[0] != '{' {
			encoding = "application/x-www-form-urlencoded"
		}
		c, credentials, _ := serve(t, reply(http.StatusOK, body, "Content-Type", encoding))
		if token, err := c.Issue(t.Context(), credentials, Request{}); err != nil || token.Lifetime != want {
			t.Errorf("%s: got %s, %v, want %s", body, token.Lifetime, err, want)
		}
	}
}

func TestJSONIsReadWhateverItsContentType(t *testing.T) {
	c, credentials, _ := serve(t, reply(http.StatusOK, `{"access_token":"t"}`, "Content-Type", "text/plain"))
	if token, err := c.Issue(t.Context(), credentials, Request{}); err != nil || token.Text != "t" {
		t.Errorf("got %q, %v", token.Text, err)
	}
}

func TestErrorsNameTheCauseAndQuoteNoReply(t *testing.T) {
	for name, c := range map[string]struct {
		handler  http.HandlerFunc
		want     string
		requests int64
		delay    time.Duration
	}{
		"description": {reply(401, `{"error":"invalid_client","error_description":"s3cret"}`), "401 Unauthorized (invalid_client)", 2, 0},
		"code":        {reply(403, `{"error":"s3cret"}`), "403 Forbidden", 1, 0},
		"long page":   {reply(502, strings.Repeat("s3cret", 10_000)), "502 Bad Gateway", 1, 0},
		"redirect":    {reply(307, "", "Location", "/oauth/s3cret"), "redirects are not followed", 1, 0},
		"location":    {reply(307, "", "Location", "/%zzs3cret"), "protocol", 1, 0},
		"too large":   {reply(200, `{"access_token":"`+strings.Repeat("s3cret", 10_000)+`"}`), "larger than 32 KiB", 1, 0},
		"seconds":     {reply(429, "", "Retry-After", "30"), "429", 1, 30 * time.Second},
		"date":        {reply(503, "", "Date", "Mon, 01 Jan 2001 00:00:00 GMT", "Retry-After", "Mon, 01 Jan 2001 00:02:00 GMT"), "503", 1, 2 * time.Minute},
		"header only": {func(w http.ResponseWriter, r *http.Request) {
			if _, _, basic := r.BasicAuth(); basic {
				reply(400, `{"error":"invalid_request"}`)(w, r)
			} else {
				reply(401, `{"error":"invalid_client"}`)(w, r)
			}
		}, "invalid_request", 2, 0},
		"status line": {func(w http.ResponseWriter, _ *http.Request) {
			connection, _, _ := http.NewResponseController(w).Hijack()
			_, _ = io.WriteString(connection, "s3cret\r\n\r\n")
			_ = connection.Close()
		}, "protocol", 1, 0},
	} {
		t.Run(name, func(t *testing.T) {
			client, credentials, requests := serve(t, c.handler)
			_, issueErr := client.Issue(t.Context(), credentials, Request{})
			for _, err := range []error{issueErr, client.Revoke(t.Context(), credentials, "t")} {
				if text := fmt.Sprintf("%+v", err); !strings.Contains(text, c.want) || strings.Contains(text, "s3cret") {
					t.Errorf("got %q, want %q and no secret", text, c.want)
				}
				if refusal, ok := errors.AsType[*Refusal](err); ok && refusal.RetryAfter != c.delay {
					t.Errorf("RetryAfter is %s, want %s", refusal.RetryAfter, c.delay)
				}
			}
			if n := requests.Load(); n != 2*c.requests {
				t.Errorf("%d requests, want %d", n, 2*c.requests)
			}
		})
	}
}

func TestFallsBackToCredentialsInTheForm(t *testing.T) {
	c, credentials, _ := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.PostFormValue("client_secret") != secret {
			reply(400, `{"error":"invalid_client"}`)(w, r)
			return
		}
		reply(200, fmt.Sprintf(`{"access_token":"%s for %s"}`, r.PostFormValue("scope"), r.PostFormValue("audience")))(w, r)
	})
	token, err := c.Issue(t.Context(), credentials, Request{Scopes: []string{"read", "write"}, Audience: "api"})
	if err := errors.Join(err, c.Revoke(t.Context(), credentials, token.Text)); err != nil || token.Text != "read write for api" {
		t.Errorf("got %q, %v", token.Text, err)
	}
}

func TestCallsNothingOutsideTheAllowlist(t *testing.T) {
	c, credentials, requests := serve(t, reply(200, `{"access_token":"t"}`))
	credentials.RevocationURL = strings.Replace(credentials.RevocationURL, "oauth", "other", 1)
	_, err := c.Issue(t.Context(), credentials, Request{})
	if !errors.Is(err, ErrNotAllowed) || !errors.Is(c.Revoke(t.Context(), credentials, "t"), ErrNotAllowed) || requests.Load() != 0 {
		t.Errorf("got %v after %d requests", err, requests.Load())
	}
}

// A stalledServer sends its headers and then nothing.
type stalledServer struct{}

func (stalledServer) RoundTrip(r *http.Request) (*http.Response, error) {
	body, writer := io.Pipe()
	go func() {
		<-r.Context().Done()
		writer.CloseWithError(r.Context().Err())
	}()
	return &http.Response{StatusCode: http.StatusOK, Body: body}, nil
}

func TestBoundsAReplyInTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := NewClient([]string{"https://login.example"})
		c.http.Transport = boundedTransport{stalledServer{}}
		start := time.Now()
		_, err := c.Issue(t.Context(), Credentials{TokenURL: "https://login.example"}, Request{})
		if !strings.Contains(fmt.Sprint(err), "did not answer within 10s") || time.Since(start) != replyTimeout {
			t.Errorf("got %v after %s", err, time.Since(start))
		}
	})
}

func TestReadCredentials(t *testing.T) {
	data := map[string][]byte{"clientID": []byte("id\n"), "clientSecret": []byte(" s \r\n"), "tokenURL": []byte(" https://login.example\n")}
	if got, err := ReadCredentials(data); err != nil || got != (Credentials{"id", " s ", "https://login.example", ""}) {
		t.Errorf("got %q, %v", got, err)
	}
	data["clientSecret"] = []byte("\n")
	if _, err := ReadCredentials(data); !strings.Contains(fmt.Sprint(err), "clientSecret") {
		t.Errorf("got %v", err)
	}
}
