package ui

import (
	"fmt"
	"slices"
	"sync"
)

// maxWarnings bounds the warnings that are kept. An outage may word each one differently.
const maxWarnings = 8

// notices keeps for the page what a connection would tell a terminal.
type notices struct {
	mu       sync.Mutex
	warnings []string
	// latest is the last note or line of progress.
	latest string
}

func (n *notices) Warnf(format string, args ...any) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if text := fmt.Sprintf(format, args...); !slices.Contains(n.warnings, text) && len(n.warnings) < maxWarnings {
		n.warnings = append(n.warnings, text)
	}
}

func (n *notices) Notef(format string, args ...any) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.latest = fmt.Sprintf(format, args...)
}

func (n *notices) Progressf(format string, args ...any) { n.Notef(format, args...) }

func (n *notices) EndProgress() { n.Notef("") }

func (n *notices) read() (warnings []string, latest string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Clone(n.warnings), n.latest
}
