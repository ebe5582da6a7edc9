package mask

import (
	"cmp"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/util/sets"
)

const (
	hidden = "***"
	// minLength is that of the shortest value that is hidden wherever it is found.
	// A shorter one, such as "true" or "5432", is in many objects by chance.
	minLength = 6
	// minLineLength is that of the shortest line of a value that is hidden by itself.
	minLineLength = 16
	// maxQuoted is the size beyond which a value is only looked for as it is, and in base64.
	maxQuoted = 8 << 10
)

// A Mask hides the values that were known when it was first used.
type Mask struct {
	patterns func() (long *strings.Replacer, short *regexp.Regexp)
}

// Mask returns a mask. It costs nothing until it is used.
func (v *Values) Mask() Mask { return Mask{sync.OnceValues(v.patterns)} }

func (v *Values) patterns() (*strings.Replacer, *regexp.Regexp) {
	v.mu.Lock()
	defer v.mu.Unlock()
	all := sets.Set[string]{}
	for value := range v.known {
		if trimmed := strings.TrimSpace(value); trimmed != "" {
			all.Insert(spellings(value)...)
			if trimmed != value {
				all.Insert(spellings(trimmed)...)
			}
		}
		// A key may be indented in a file, or have its line ends escaped any number of times.
		for line := range strings.Lines(value) {
			if line = strings.TrimSpace(line); len(line) >= minLineLength {
				all.Insert(line)
				all.Insert(quotings(line)...)
			}
		}
	}
	// The longest comes first, or a value that begins with another would be hidden only in part.
	texts := all.UnsortedList()
	slices.SortFunc(texts, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	var pairs []string
	words := []string{`[^\s\S]`} // It matches nothing.
	for _, text := range texts {
		if len(text) >= minLength {
			pairs = append(pairs, text, hidden)
		} else if utf8.ValidString(text) {
			words = append(words, boundary(text[0])+regexp.QuoteMeta(text)+boundary(text[len(text)-1]))
		}
	}
	return strings.NewReplacer(pairs...), regexp.MustCompile(strings.Join(words, "|"))
}

var wordCharacter = regexp.MustCompile(`\w`)

// boundary keeps a pattern that has c at one end from matching within a word.
func boundary(c byte) string {
	if wordCharacter.Match([]byte{c}) {
		return `\b`
	}
	return ""
}

// spellings returns the ways in which objects, errors and logs commonly have a value.
func spellings(value string) []string {
	all := []string{value, base64.StdEncoding.EncodeToString([]byte(value))}
	if len(value) > maxQuoted {
		return all
	}
	// An error quotes the value, and a log quotes the error.
	for _, quoted := range quotings(value) {
		all = append(append(all, quoted), quotings(quoted)...)
	}
	if len(value) >= minLength {
		all = append(all, hex.EncodeToString([]byte(value)))
	}
	return append(all, url.QueryEscape(value), url.User(value).String(), fmt.Sprintf("%d", []byte(value)))
}

// quotings returns what JSON and Go have between the quotes of a text.
func quotings(text string) []string {
	inJSON, _ := json.Marshal(text) // A string always marshals.
	inGo := strconv.Quote(text)
	return []string{string(inJSON[1 : len(inJSON)-1]), inGo[1 : len(inGo)-1]}
}

// Text hides the values in an error or a log. A short one is hidden where it is a word.
func (m Mask) Text(text string) string {
	if text == "" {
		return ""
	}
	long, short := m.patterns()
	return short.ReplaceAllLiteralString(long.Replace(text), hidden)
}

// Path hides the values in a field's path, whose keys an operator may have copied from a Secret.
func (m Mask) Path(path string) string {
	long, _ := m.patterns()
	return long.Replace(path)
}

// Objects hides the values in two versions of an object, in place. Either may be
// nil. A hidden value that differs between them still does, as in "kubectl diff".
// Keys stay, and so do the object's name, namespace and kind.
func (m Mask) Objects(before, after map[string]any) {
	long, _ := m.patterns()
	object := after
	if object == nil {
		object = before
	}
	isSecret := object["apiVersion"] == "v1" && object["kind"] == "Secret"
	hidePair("", before, after, func(path, text string) string {
		switch {
		case slices.Contains([]string{"/apiVersion", "/kind", "/metadata/name", "/metadata/namespace"}, path):
			return text
		case isSecret && (strings.HasPrefix(path, "/data/") || strings.HasPrefix(path, "/stringData/")):
			return hidden
		case strings.HasSuffix(path, "/image") && isPlainImage(text):
			return text
		default:
			return long.Replace(text)
		}
	})
}

// plainImage matches an image with a short tag, and captures its name.
var plainImage = regexp.MustCompile(`^([^:@]+)(:[\w.-]{1,16})?(@sha256:[0-9a-f]{64})?$`)

// isPlainImage reports whether an image is named in plain words. To hide one of those, as in
// "***:16", would tell the reader that it is somebody's password, and which word it is.
func isPlainImage(image string) bool {
	parts := plainImage.FindStringSubmatch(image)
	return parts != nil && !slices.ContainsFunc(strings.Split(parts[1], "/"), func(part string) bool { return !plainName.MatchString(part) })
}

// hidePair takes the decoded JSON that two versions have at a path, and returns what to show.
func hidePair(path string, before, after any, hide func(path, text string) string) (any, any) {
	mapBefore, _ := before.(map[string]any)
	mapAfter, _ := after.(map[string]any)
	for key := range sets.KeySet(mapBefore).Union(sets.KeySet(mapAfter)) {
		b, a := hidePair(path+"/"+key, mapBefore[key], mapAfter[key], hide)
		if b != nil {
			mapBefore[key] = b
		}
		if a != nil {
			mapAfter[key] = a
		}
	}

	listBefore, _ := before.([]any)
	listAfter, _ := after.([]any)
	both := make([][2]any, max(len(listBefore), len(listAfter)))
	for side, list := range [][]any{listBefore, listAfter} {
		for i, item := range list {
			both[i][side] = item
		}
	}
	for i, pair := range both {
		b, a := hidePair(path+"/", pair[0], pair[1], hide)
		if b != nil {
			listBefore[i] = b
		}
		if a != nil {
			listAfter[i] = a
		}
	}

	textBefore, wasText := before.(string)
	textAfter, isText := after.(string)
	if wasText {
		before = hide(path, textBefore)
	}
	if isText {
		after = hide(path, textAfter)
	}
	if wasText && isText && textBefore != textAfter && before == after {
		return fmt.Sprint(before, " (before)"), fmt.Sprint(after, " (after)")
	}
	return before, after
}
