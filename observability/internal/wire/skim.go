package wire

import (
	"bytes"
	"encoding/json"
	"iter"

	"google.golang.org/protobuf/encoding/protowire"
)

// The client decodes each reply anyway, and decoding it a second time would cost
// more than all else that is done for a write. These functions find a few fields
// and skip the rest. They validate nothing, and yield less on a malformed body.

// parts yields the items of a JSON array, or the keys and values of an object in turn.
func parts(container []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		depth, start := 0, 0
		for i := 0; i < len(container); i++ {
			switch container[i] {
			case '"':
				i = closingQuote(container, i)
			case '{', '[':
				if depth++; depth == 1 {
					start = i + 1
				}
			case '}', ']':
				if depth--; depth == 0 {
					yield(bytes.TrimSpace(container[start:i]))
					return
				}
			case ',', ':':
				if depth == 1 {
					if !yield(bytes.TrimSpace(container[start:i])) {
						return
					}
					start = i + 1
				}
			}
		}
	}
}

// closingQuote returns the index of the quote that ends a string, or one past the end.
func closingQuote(body []byte, opening int) int {
	for i := opening; ; {
		next := bytes.IndexByte(body[i+1:], '"')
		if next < 0 {
			return len(body)
		}
		i += 1 + next
		before := i - 1
		for body[before] == '\\' {
			before--
		}
		if backslashes := i - 1 - before; backslashes%2 == 0 {
			return i
		}
	}
}

// members yields the keys of a JSON object, without their quotes, and their values.
func members(object []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		var key []byte
		isKey := true
		for part := range parts(object) {
			if isKey {
				key = bytes.Trim(part, `"`)
			} else if !yield(key, part) {
				return
			}
			isKey = !isKey
		}
	}
}

// text returns the content of a JSON string, and "" for any other value.
func text(value []byte) string {
	if len(value) >= 2 && value[0] == '"' && bytes.IndexByte(value, '\\') < 0 {
		return string(value[1 : len(value)-1])
	}
	var s string
	_ = json.Unmarshal(value, &s) // It stays empty.
	return s
}

// repeated yields a protobuf message's length-delimited fields of one number.
func repeated(message []byte, number protowire.Number) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for rest := message; len(rest) > 0; {
			n, kind, tag := protowire.ConsumeTag(rest)
			if tag < 0 {
				return
			}
			size := protowire.ConsumeFieldValue(n, kind, rest[tag:])
			if size < 0 {
				return
			}
			if n == number && kind == protowire.BytesType {
				if value, _ := protowire.ConsumeBytes(rest[tag:]); !yield(value) {
					return
				}
			}
			rest = rest[tag+size:]
		}
	}
}

// field returns the first of them, or nil.
func field(message []byte, number protowire.Number) []byte {
	for value := range repeated(message, number) {
		return value
	}
	return nil
}
