package terminal

import (
	"fmt"
	"io"
	"time"

	"golang.org/x/term"
)

// Progressf says what the command is busy with. On a screen it keeps rewriting
// one line, which the next output erases. A log gets a line for each new
// format, and one every few seconds after that.
func (t *Terminal) Progressf(format string, args ...any) {
	t.mu.Lock()
	defer t.mu.Unlock()
	every := 5 * time.Second
	if t.err.screen {
		every = 100 * time.Millisecond
	}
	if format == t.topic && time.Since(t.progressAt) < every {
		return
	}
	t.topic, t.progressAt = format, time.Now()
	text := Escape(fmt.Sprintf(format, args...))
	if !t.err.screen {
		_, _ = io.WriteString(t.err, text+"\n")
		return
	}
	// A line that wraps cannot be erased.
	if width, _, err := term.GetSize(t.err.fd); err == nil && width > 10 {
		text = Shorten(text, width-1)
	}
	_, _ = io.WriteString(t.err, "\r\x1b[K"+text)
	t.progressShown = true
}

// EndProgress erases the progress line, before somebody else gets the screen.
func (t *Terminal) EndProgress() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.eraseProgress()
}

func (t *Terminal) eraseProgress() {
	if t.progressShown {
		_, _ = io.WriteString(t.err, "\r\x1b[K")
		t.progressShown = false
	}
}
