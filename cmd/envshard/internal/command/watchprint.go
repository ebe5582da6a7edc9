package command

import (
	"strings"
	"time"

	"envshard.dev/envshard/cmd/envshard/internal/terminal"
	"envshard.dev/envshard/cmd/envshard/internal/timeline"
)

// A timelinePrinter prints entries in columns, which widen as they must.
type timelinePrinter struct {
	term   *terminal.Terminal
	format terminal.Format
	// namespace is the watched object's, and goes without saying.
	namespace                string
	objectWidth, writerWidth int
}

func (p *timelinePrinter) print(entries []timeline.Entry) error {
	for _, e := range entries {
		p.objectWidth, p.writerWidth = max(p.objectWidth, len(p.object(e))), max(p.writerWidth, len(e.Who()))
	}
	for _, e := range entries {
		if p.format.Structured() {
			if err := terminal.Encode(p.term, p.format, e); err != nil {
				return err
			}
			continue
		}
		when := e.Time.Local().Format(time.DateTime)
		when = strings.TrimPrefix(when, time.Now().Format(time.DateOnly)+" ")
		style, what := e.What(p.format == terminal.Wide)
		p.term.Printf(style, "%s  %-*s  %-*s  %s", when, p.objectWidth, p.object(e), p.writerWidth, e.Who(), what)
	}
	return p.term.Lost()
}

func (p *timelinePrinter) object(e timeline.Entry) string {
	if e.Object.Namespace == p.namespace {
		e.Object.Namespace = ""
	}
	return e.Object.String()
}
