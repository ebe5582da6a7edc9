package issuer

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"golang.org/x/oauth2"
)

var errTooLarge = fmt.Errorf("the issuer's reply is larger than %d KiB", maxReplySize>>10)

// A boundedTransport reads the whole reply before it returns. x/oauth2 would
// cut a long one short and parse the rest, and hides why a read failed.
type boundedTransport struct{ next http.RoundTripper }

func (t boundedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := t.next.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, maxReplySize+1))
	_ = response.Body.Close()
	switch {
	case err != nil:
		return nil, err
	case len(body) > maxReplySize && response.StatusCode/100 == 2:
		return nil, errTooLarge
	case response.StatusCode/100 == 2:
		body = forgive(body, response.Header)
	}
	response.Body = io.NopCloser(bytes.NewReader(body))
	return response, nil
}

// A headerRecorder keeps the latest reply's header, which x/oauth2 does not return.
type headerRecorder struct {
	next   http.RoundTripper
	header http.Header
}

func (r *headerRecorder) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := r.next.RoundTrip(request)
	if err == nil {
		r.header = response.Header
	}
	return response, err
}

// forgive mends JSON that x/oauth2 would refuse, and with it a live token that
// could then never be revoked: a wrong content type, or an expires_in that is
// no integer.
func forgive(body []byte, header http.Header) []byte {
	var fields map[string]json.RawMessage
	if json.Unmarshal(body, &fields) != nil || fields == nil {
		return body
	}
	header.Set("Content-Type", "application/json")
	n := number(string(fields["expires_in"]))
	if n > 0 {
		n = max(n, 1)
	}
	fields["expires_in"] = strconv.AppendInt(nil, int64(seconds(n)/time.Second), 10)
	mended, _ := json.Marshal(fields) // It has just been decoded.
	return mended
}

// A Refusal is an issuer's answer other than success.
type Refusal struct {
	// RetryAfter is the delay that the issuer asked for, or 0.
	RetryAfter time.Duration

	status int
	// code is a standard error code, or empty.
	code string
}

func (r *Refusal) Error() string {
	text := fmt.Sprintf("the issuer answered %d %s", r.status, http.StatusText(r.status))
	if r.code != "" {
		text += " (" + r.code + ")"
	}
	if r.status/100 == 3 {
		text += ": redirects are not followed, so give the final URL"
	}
	return text
}

// Unsupported reports whether the issuer said that it does not revoke access tokens.
func (r *Refusal) Unsupported() bool { return r.code == "unsupported_token_type" }

// AboutTheClient reports whether the issuer did not accept the credentials.
func (r *Refusal) AboutTheClient() bool {
	return r.status == http.StatusUnauthorized || r.code == "invalid_client"
}

func (r *Refusal) mayBeAboutAuthStyle() bool {
	return r.RetryAfter == 0 && (r.status == http.StatusUnauthorized ||
		r.status == http.StatusBadRequest && (r.code == "" || r.code == "invalid_client" || r.code == "invalid_request"))
}

// censor turns an error into one that has no byte of the reply. It keeps what
// is known to be safe rather than removing what is known to be secret, since a
// secret can be echoed in any encoding, even as a malformed status line.
func censor(err error) error {
	if err == nil {
		return nil
	}
	if retrieve, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		return &Refusal{
			RetryAfter: retryAfter(retrieve.Response.Header),
			status:     retrieve.Response.StatusCode,
			code:       standardCode(retrieve.ErrorCode),
		}
	}
	request, ok := errors.AsType[*url.Error](err)
	if !ok {
		return errors.New("the issuer's reply is not a token response: check tokenURL")
	}
	if dial, ok := errors.AsType[*net.OpError](err); ok && (dial.Op == "dial" || dial.Op == "proxyconnect") {
		return fmt.Errorf("cannot connect to the issuer: %w", dial.Err)
	}
	if certificate, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return fmt.Errorf("cannot trust the issuer (SSL_CERT_FILE names other authorities): %w", certificate)
	}
	switch {
	case errors.Is(err, context.Canceled):
		return context.Canceled
	case errors.Is(err, errTooLarge):
		return errTooLarge
	case request.Timeout():
		return fmt.Errorf("the issuer did not answer within %s", replyTimeout)
	}
	return errors.New("the connection to the issuer broke, or it does not speak the URL's protocol")
}

// standardCode keeps the codes of RFC 6749, 7009 and 8707.
func standardCode(code string) string {
	if slices.Contains([]string{
		"invalid_request", "invalid_client", "invalid_grant", "unauthorized_client", "unsupported_grant_type", "invalid_scope",
		"access_denied", "server_error", "temporarily_unavailable", "unsupported_token_type", "invalid_target",
	}, code) {
		return code
	}
	return ""
}

func errorCode(body io.Reader) string {
	var reply struct {
		Error string `json:"error"`
	}
	_ = json.NewDecoder(body).Decode(&reply) // the status is enough
	return reply.Error
}

// retryAfter reads seconds or a date. A date is by the server's clock, so it is
// measured from the server's Date.
func retryAfter(header http.Header) time.Duration {
	value := header.Get("Retry-After")
	if n, err := strconv.ParseFloat(value, 64); err == nil {
		return seconds(n)
	}
	at, err := http.ParseTime(value)
	if err != nil {
		return 0
	}
	now, err := http.ParseTime(header.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	return max(at.Sub(now), 0)
}
