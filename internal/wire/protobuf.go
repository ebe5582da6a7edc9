package wire

import (
	"iter"

	"google.golang.org/protobuf/encoding/protowire"
)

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
