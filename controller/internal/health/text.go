package health

import (
	"fmt"
	"regexp"
	"strings"
)

// maxError is how many bytes of an error an Event has.
const maxError = 600

// Text returns the start of an error's text, or of a panic's value.
func Text[T any](cause T) string {
	// Sprint survives an Error method that panics, as that of a nil pointer may.
	return strings.Clone(cut(fmt.Sprint(cause), maxError))
}

func cut(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit-3], "") + "..."
}

// credentials finds the usual ways in which a client library puts one in an error. The
// first group of each is the text before the credential.
var credentials = []*regexp.Regexp{
	// A password in a URL.
	regexp.MustCompile(`(://[^\s/:@]*:)[^\s/]+(@|\.\.\.$)`),
	// The value of an Authorization header, which is longer than any word that might follow these.
	regexp.MustCompile(`(\b(?:Bearer|Basic) )[\w.~+/=-]{16,}`),
	// A query parameter, a connection string or a field of JSON.
	regexp.MustCompile(`(?i)((?:password|passwd|pwd|secret|token|signature|sig|credential|api[_-]?key|access[_-]?key)(?:=|\\?": ?\\?"))(?:"[^"]*"?|'[^']*'?|[^\s&;"'\\]+)`),
	// A JSON Web Token, or a private key.
	regexp.MustCompile(`()(?:\beyJ[\w-]{8,}[\w.-]*|-----BEGIN [A-Z ]*PRIVATE KEY(?s:.*))`),
}

// masked hides what looks like a credential. The operator's log has the whole error, but
// more people can read an Event.
func masked(text string) string {
	for _, pattern := range credentials {
		text = pattern.ReplaceAllString(text, "${1}***${2}")
	}
	return text
}
