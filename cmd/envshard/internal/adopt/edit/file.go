// Package edit changes source files in place, so that their comments and layout
// stay, and writes all the changes or none.
package edit

import (
	"bytes"
	"cmp"
	"fmt"
	"go/ast"
	"go/format"
	"go/token"
	"slices"
	"strconv"
	"strings"

	"envshard.dev/envshard/cmd/envshard/internal/adopt/program"
)

// A File collects the edits to one Go file. Their positions are all those of the original.
type File struct {
	*program.File
	lines *token.File
	text  []byte
	edits []replacement
	// imports has the names of the imports that were added, by path.
	imports map[string]string
	// names has the variables that were added, by the declaration that they are in.
	names map[ast.Node][]string
}

type replacement struct {
	from, to token.Pos
	text     string
}

// Replace replaces what is between two positions.
func (f *File) Replace(from, to token.Pos, text string) {
	if r := (replacement{from, to, text}); !slices.Contains(f.edits, r) {
		f.edits = append(f.edits, r)
	}
}

// Insert inserts text at a position.
func (f *File) Insert(at token.Pos, text string) { f.Replace(at, at, text) }

// InsertBefore inserts lines above a statement or a declaration, and above its comment.
func (f *File) InsertBefore(node ast.Node, lines ...string) {
	at := node.Pos()
	for _, comment := range f.Comments {
		if f.Line(comment.End()) == f.Line(node.Pos())-1 && f.Between(f.lineStart(comment.Pos()), comment.Pos()) == f.Indent(comment.Pos()) {
			at = comment.Pos()
		}
	}
	f.Insert(at, strings.Join(append(lines, ""), "\n"+f.Indent(at)))
}

// Between returns the original text between two positions.
func (f *File) Between(from, to token.Pos) string {
	return string(f.text[f.lines.Offset(from):f.lines.Offset(to)])
}

// Text returns the original text of a node.
func (f *File) Text(node ast.Node) string { return f.Between(node.Pos(), node.End()) }

// Move puts other text in the place of a node, and returns the node's text with its edits so far.
func (f *File) Move(node ast.Node, replacement string) string {
	text := f.take(node.Pos(), node.End())
	f.Replace(node.Pos(), node.End(), replacement)
	return text
}

// Line returns the number of a position's line.
func (f *File) Line(pos token.Pos) int { return f.lines.PositionFor(pos, false).Line }

func (f *File) lineStart(pos token.Pos) token.Pos { return f.lines.LineStart(f.Line(pos)) }

// Indent returns the space at the start of a position's line.
func (f *File) Indent(pos token.Pos) string {
	line := f.Between(f.lineStart(pos), pos)
	return line[:len(line)-len(strings.TrimLeft(line, " \t"))]
}

// NewName returns a name for a variable at a position, which hides no other and is hidden by none.
func (f *File) NewName(wanted string, at token.Pos) string {
	around := f.Around(at)
	declaration := around[max(0, len(around)-2)]
	taken := slices.Clone(f.names[declaration])
	for node := range ast.Preorder(declaration) {
		if ident, ok := node.(*ast.Ident); ok {
			taken = append(taken, ident.Name)
		}
	}
	name := wanted
	for i := 2; slices.Contains(taken, name) || f.Lookup(name, at) != nil; i++ {
		name = wanted + strconv.Itoa(i)
	}
	f.names[declaration] = append(f.names[declaration], name)
	return name
}

// take returns the text between two positions with its edits, which it forgets.
func (f *File) take(from, to token.Pos) string {
	slices.SortStableFunc(f.edits, func(a, b replacement) int { return cmp.Or(cmp.Compare(a.from, b.from), cmp.Compare(a.to, b.to)) })
	var text strings.Builder
	f.edits = slices.DeleteFunc(f.edits, func(r replacement) bool {
		if r.from < from || r.to > to {
			return false
		}
		text.WriteString(f.Between(from, r.from) + r.text)
		from = r.to
		return true
	})
	return text.String() + f.Between(from, to)
}

// result returns the file with its edits. It is formatted if the original was, and keeps its line ends.
func (f *File) result() ([]byte, error) {
	text := unixLines([]byte(f.take(f.FileStart, f.FileEnd)))
	if len(f.edits) > 0 {
		return nil, fmt.Errorf("%s:%d needs two changes at once. Move the inner call into a statement of its own", f.Path, f.Line(f.edits[0].from))
	}
	text, err := f.dropUnusedImports(text)
	if err != nil {
		return nil, fmt.Errorf("cannot rewrite %w. Adopt that file by hand, as docs/adopting.md shows", err)
	}
	// gofmt also takes a byte order mark away.
	original := bytes.TrimPrefix(unixLines(f.text), byteOrderMark)
	if formatted, _ := format.Source(original); bytes.Equal(formatted, original) {
		if text, err = format.Source(text); err != nil {
			return nil, err
		}
		if bytes.HasPrefix(f.text, byteOrderMark) {
			text = slices.Concat(byteOrderMark, text)
		}
	}
	return WithLineEndsOf(f.text, text), nil
}

var byteOrderMark = []byte("\uFEFF")

func unixLines(text []byte) []byte { return bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")) }

// WithLineEndsOf gives text the line ends that the original has.
func WithLineEndsOf(original, text []byte) []byte {
	if !bytes.Contains(original, []byte("\r\n")) {
		return text
	}
	return bytes.ReplaceAll(unixLines(text), []byte("\n"), []byte("\r\n"))
}
