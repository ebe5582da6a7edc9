package extract

// maxResults bounds the memory of one evaluation, which builds all its results
// before any can be measured, and cannot be cancelled.
const maxResults = 1 << 21

// affords reports whether the template stays within maxResults on any object of
// this size. To ".*" and "..", each byte of a string is an element.
func (s shape) affords(object size) bool {
	return s.fanOut*(s.parts*object.values+len(s.unordered)*object.bytes) <= maxResults
}

// A size counts a JSON document's values, and the bytes of its strings.
type size struct{ values, bytes int }

func (s *size) add(value any) {
	s.values++
	switch value := value.(type) {
	case string:
		s.bytes += len(value)
	case []any:
		for _, item := range value {
			s.add(item)
		}
	case map[string]any:
		for _, item := range value {
			s.add(item)
		}
	}
}
