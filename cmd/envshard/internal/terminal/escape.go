package terminal

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// Escape spells out, as Go would, whatever in text a terminal might act on:
// control characters, line breaks, direction overrides and invalid UTF-8.
func Escape(text string) string {
	var safe strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		if strconv.IsPrint(r) && (r != utf8.RuneError || size > 1) {
			safe.WriteRune(r)
		} else {
			quoted := strconv.Quote(text[:size])
			safe.WriteString(quoted[1 : len(quoted)-1])
		}
		text = text[size:]
	}
	return safe.String()
}

// escapeDocument finishes the job of a JSON encoder, which lets through DEL, the
// 8-bit controls and the direction overrides.
func escapeDocument(document []byte, format Format) (safe []byte) {
	for _, r := range string(document) {
		switch {
		case r == '\n' || strconv.IsPrint(r):
			safe = utf8.AppendRune(safe, r)
		case format == YAML: // It has no surrogate pairs.
			safe = fmt.Appendf(safe, `\U%08x`, r)
		default:
			for _, unit := range utf16.AppendRune(nil, r) {
				safe = fmt.Appendf(safe, `\u%04x`, unit)
			}
		}
	}
	return safe
}
