package ui

import (
	"crypto/subtle"
	"net/http"
	"net/url"
	"path"
	"strings"
)

// policy lets the page load only this server's files, and run no script that is in a document.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

// guard lets through only the requests that have the secret and come from the page
// itself. It takes the secret off their paths.
func (s *Server) guard(next http.Handler) http.Handler {
	next = http.StripPrefix(s.root, next)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", policy)
		w.Header().Set("Cross-Origin-Resource-Policy", "same-origin")
		w.Header().Set("Referrer-Policy", "no-referrer")
		w.Header().Set("X-Content-Type-Options", "nosniff")

		first, _, hasRest := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
		is := func(secret string) bool { return subtle.ConstantTimeCompare([]byte("/"+first), []byte(secret)) == 1 }
		// The port may be any, so that a tunnel works. It is the name that a stranger could point here.
		switch host, origin := (&url.URL{Host: r.Host}).Hostname(), r.Header.Get("Origin"); {
		case host != "127.0.0.1" && host != "localhost":
			http.Error(w, "This page answers only as 127.0.0.1 or localhost.", http.StatusForbidden)
		case origin != "" && origin != "http://"+r.Host:
			http.Error(w, "This page answers no other site.", http.StatusForbidden)
		case is(s.root) && hasRest && r.URL.Path != s.root+"/" && path.Clean(r.URL.Path) != r.URL.Path:
			// The mux would redirect too, but to a path without the secret.
			http.Redirect(w, r, (&url.URL{Path: path.Clean(r.URL.Path), RawQuery: r.URL.RawQuery}).String(), http.StatusSeeOther)
		case is(s.root) && hasRest:
			next.ServeHTTP(w, r)
		case is(s.root), is(s.ticket) && !s.ticketUsed.Swap(true):
			http.Redirect(w, r, s.root+"/", http.StatusSeeOther)
		default:
			http.Error(w, "Open the whole address that \"envshard ui\" printed. It has a secret, which is new at each start.", http.StatusForbidden)
		}
	})
}
