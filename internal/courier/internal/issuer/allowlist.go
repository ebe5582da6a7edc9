package issuer

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
	"unicode"
)

// ErrNotAllowed marks a URL that a [Client] refuses to call.
var ErrNotAllowed = errors.New("is not allowed")

// A location is a URL reduced to what the allowlist compares.
type location struct {
	origin   string
	segments []string
}

func (l location) contains(other location) bool {
	return l.origin == other.origin && len(l.segments) <= len(other.segments) &&
		slices.Equal(l.segments, other.segments[:len(l.segments)])
}

// locate refuses every form that a server or a proxy might resolve to another
// path than the one compared here. Its errors never quote the URL, which comes
// from a Secret.
func locate(text string) (location, error) {
	u, err := url.Parse(text)
	switch {
	case err != nil || u.Scheme != "https" && u.Scheme != "http" || u.Hostname() == "":
		return location{}, errors.New("it must be a URL of the form https://HOST/PATH")
	case strings.ContainsFunc(u.Host, func(r rune) bool { return r > unicode.MaxASCII }):
		// Some letters are ASCII once in lower case, and yet name another domain.
		return location{}, errors.New("its host must be in ASCII: use the xn-- form")
	case u.User != nil:
		return location{}, errors.New("it must not have a user name or password")
	case u.Fragment != "":
		return location{}, errors.New("it must not have a fragment")
	}
	port := "443"
	if u.Scheme == "http" {
		port = "80"
	}
	l := location{origin: u.Scheme + "://" + net.JoinHostPort(strings.ToLower(u.Hostname()), cmp.Or(u.Port(), port))}

	// RawPath is the path as it was written, if that is not the usual encoding.
	path := strings.TrimSuffix(cmp.Or(u.RawPath, u.EscapedPath()), "/")
	for _, escaped := range strings.Split(path, "/")[1:] {
		segment, err := url.PathUnescape(escaped)
		// A "%" that is left would be decoded again by the next hop.
		if err != nil || strings.ContainsAny(segment, `/\%`) {
			return location{}, errors.New("its path must not have a backslash or an encoded separator")
		}
		// Servlet containers read "..;x" as "..".
		if name, _, _ := strings.Cut(segment, ";"); name == "." || name == ".." {
			return location{}, errors.New("its path must not have a dot segment")
		}
		l.segments = append(l.segments, segment)
	}
	return l, nil
}

func parseAllowlist(urls []string) ([]location, error) {
	var allowed []location
	for _, text := range urls {
		l, err := locate(strings.TrimSpace(text))
		if err == nil && strings.Contains(text, "?") {
			err = errors.New("it must not have a query")
		}
		if err != nil {
			if u, _ := url.Parse(text); u != nil && u.User != nil {
				text = u.Redacted()
			}
			return nil, fmt.Errorf("cannot use --allow-issuer %q: %w", text, err)
		}
		allowed = append(allowed, l)
	}
	return allowed, nil
}

// check says why the URL under a key of the credentials may not be called.
func (c *Client) check(key, text string) error {
	l, err := locate(text)
	if err != nil {
		return fmt.Errorf("%s %w: %w", key, ErrNotAllowed, err)
	}
	if !slices.ContainsFunc(c.allowed, func(allowed location) bool { return allowed.contains(l) }) {
		return fmt.Errorf("%s %w: it is under no --allow-issuer of courier's", key, ErrNotAllowed)
	}
	return nil
}
