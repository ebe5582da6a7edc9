// Package fields names the fields of an object, and says which of them a write
// touches and who owns them. Values leave it only as keyed hashes.
//
// structured-merge-diff reads the managed fields, but cannot do the rest without each kind's
// schema. Given none, it takes a list for one value: where this package reports a change to
// spec.containers[name=app].image, it reports .spec.containers, and is no faster. A write
// war over one container or one finalizer could not be named.
package fields

import (
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// A Path names a field. Each step is a marker byte and a text.
// The empty Path is the whole object.
type Path string

const (
	stepMark = "\x00"
	keyMark  = "k" // a key of a map
	itemMark = "i" // an item of a list: name=app, a finalizer, or an index

	finalizers Path = stepMark + keyMark + "metadata" + stepMark + keyMark + "finalizers"
	data       Path = stepMark + keyMark + "data"
	stringData Path = stepMark + keyMark + "stringData"

	maxShown = 200
)

// Key returns the path of a key in the map at p.
func (p Path) Key(key string) Path { return p + Path(stepMark+keyMark+key) }

func (p Path) item(id string) Path { return p + Path(stepMark+itemMark+id) }

// Covers reports whether q is p or lies below it.
func (p Path) Covers(q Path) bool {
	rest, ok := strings.CutPrefix(string(q), string(p))
	return ok && (rest == "" || rest[:1] == stepMark)
}

// spellings returns the paths by which a write can set the field at p. What is
// written to a Secret's stringData is stored in its data.
func (p Path) spellings() []Path {
	if data.Covers(p) {
		return []Path{p, stringData + p[len(data):]}
	}
	return []Path{p}
}

// list cuts p at its first list, since what identifies an item is a value.
func (p Path) list() Path {
	before, _, _ := strings.Cut(string(p), stepMark+itemMark)
	return Path(before)
}

// inAnyItem returns p without what tells one item of a list from another.
func (p Path) inAnyItem() (general Path) {
	for _, step := range p.steps() {
		if strings.HasPrefix(step, itemMark) {
			step = itemMark
		}
		general += Path(stepMark + step)
	}
	return general
}

// hasPosition reports whether p goes through an item that is known only by its index.
func (p Path) hasPosition() bool {
	return slices.ContainsFunc(p.steps(), func(step string) bool { return strings.TrimRight(step, "0123456789") == itemMark })
}

func (p Path) steps() []string {
	return strings.FieldsFunc(string(p), func(r rune) bool { return r == 0 })
}

// Names lists paths in order, up to limit. A list counts as one field. It never returns nil.
func Names(paths []Path, limit int) []string {
	names := make([]string, len(paths))
	for i, path := range paths {
		names[i] = path.list().String()
	}
	slices.Sort(names)
	if names = slices.Compact(names); len(names) > limit {
		names = append(names[:limit], "and "+strconv.Itoa(len(names)-limit)+" more")
	}
	return names
}

// String gives the path as people write it: spec.containers[name=app].image,
// metadata.labels[app.kubernetes.io/name]. It is short, and safe to print.
func (p Path) String() string {
	var b strings.Builder
	for _, step := range p.steps() {
		text := step[1:]
		switch {
		case strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }):
			b.WriteString("[" + strconv.Quote(text) + "]")
		case step[:1] == itemMark || text == "" || strings.ContainsAny(text, "./[] "):
			b.WriteString("[" + text + "]")
		case b.Len() > 0:
			b.WriteString("." + text)
		default:
			b.WriteString(text)
		}
	}
	if b.Len() > maxShown {
		return strings.ToValidUTF8(b.String()[:maxShown], "") + "..."
	}
	return b.String()
}
