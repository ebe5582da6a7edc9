package terminal

import "strings"

// Code writes one line of a source file as part of the result. It is escaped
// as any other, except for its tabs and the carriage return of its line end.
func (t *Terminal) Code(style Style, line string) {
	line, carriageReturn := strings.CutSuffix(line, "\r")
	parts := strings.Split(line, "\t")
	for i, part := range parts {
		parts[i] = strings.TrimSuffix(t.out.line(style, part), "\n")
	}
	if line = strings.Join(parts, "\t"); carriageReturn {
		line += "\r"
	}
	t.write(t.out, line+"\n")
}
