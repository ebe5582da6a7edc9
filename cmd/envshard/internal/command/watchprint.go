package command

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"envshard.dev/envshard/cmd/envshard/internal/terminal"
	"envshard.dev/envshard/cmd/envshard/internal/timeline"
	"envshard.dev/envshard/sharding"
)

// fieldsOnALine is how many fields a line names, without -o wide.
const fieldsOnALine = 6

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
		p.objectWidth, p.writerWidth = max(p.objectWidth, len(p.object(e))), max(p.writerWidth, len(writerOf(e)))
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
		style, what := p.describe(e)
		if e.AfterGap {
			what += " (while the watch was down)"
		}
		p.term.Printf(style, "%s  %-*s  %-*s  %s", when, p.objectWidth, p.object(e), p.writerWidth, writerOf(e), what)
	}
	return p.term.Lost()
}

func (p *timelinePrinter) object(e timeline.Entry) string {
	if e.Object.Namespace == p.namespace {
		e.Object.Namespace = ""
	}
	return e.Object.String()
}

func writerOf(e timeline.Entry) string {
	switch {
	case e.Writer == nil && (e.Type == timeline.Owner || e.Type == timeline.Route):
		return "-"
	case e.Writer == nil:
		return "(unknown)"
	case e.Writer.Inferred:
		return e.Writer.Manager + " (inferred)"
	default:
		return e.Writer.Manager
	}
}

func (p *timelinePrinter) describe(e timeline.Entry) (terminal.Style, string) {
	message := e.Message
	if p.format != terminal.Wide {
		message = terminal.Shorten(message, 300)
	}
	switch e.Type {
	case timeline.Deleted:
		return terminal.Notice, "deleted it"
	case timeline.Event:
		text := fmt.Sprintf("Event %s %s: %s", e.Event.Type, e.Event.Reason, message)
		if e.Event.Count > 1 {
			text += fmt.Sprintf(" (%d times)", e.Event.Count)
		}
		if e.Event.Type == "Warning" {
			return terminal.Notice, text
		}
		return terminal.Plain, text
	case timeline.Route:
		if e.Route.Source == sharding.FromDefault {
			return terminal.Heading, fmt.Sprintf("route: to %s, the default", e.Route.Environment)
		}
		return terminal.Heading, fmt.Sprintf("route: to %s, by the %s's %q", e.Route.Environment, e.Route.Source, terminal.Shorten(e.Route.Value, 80))
	case timeline.Owner:
		if o := e.Owner; o != nil {
			return terminal.Heading, fmt.Sprintf("owner: %s, instance %s on %s", o.Environment, o.Instance, terminal.Shorten(o.Host, 64))
		}
		return terminal.Notice, strings.TrimSpace("owner: nobody. " + message)
	case timeline.Paused:
		if e.Pause.Quarantine != (sharding.Quarantine{}) {
			return terminal.Bad, "quarantined it for " + e.Operator + ", " + describePause(*e.Pause)
		}
		return terminal.Notice, "paused it for " + e.Operator + ", " + describePause(*e.Pause)
	case timeline.Resumed:
		return terminal.Heading, "resumed it for " + e.Operator
	default:
		return p.describeWrite(e)
	}
}

func (p *timelinePrinter) describeWrite(e timeline.Entry) (style terminal.Style, _ string) {
	verb := map[timeline.Type]string{timeline.Found: "had set", timeline.Created: "created it with", timeline.Changed: "set"}[e.Type]
	if len(e.Fields) == 0 {
		return style, map[timeline.Type]string{
			timeline.Found: "has no record of its writers", timeline.Created: "created it", timeline.Changed: "wrote it, and no value differs",
		}[e.Type]
	}
	// A short line has room for the fields that matter most: those that go back and forth, and then what is not metadata.
	rank := func(f timeline.Field) int {
		switch {
		case f.BackAndForth:
			return 0
		case strings.HasPrefix(f.Path, "metadata."):
			return 2
		default:
			return 1
		}
	}
	var set, removed, parts []string
	for _, f := range slices.SortedStableFunc(slices.Values(e.Fields), func(a, b timeline.Field) int { return rank(a) - rank(b) }) {
		if f.BackAndForth {
			style, f.Path = terminal.Bad, f.Path+" (back and forth)"
		}
		if f.Removed {
			removed = append(removed, f.Path)
		} else {
			set = append(set, f.Path)
		}
	}
	limit := fieldsOnALine
	if p.format == terminal.Wide {
		limit = len(e.Fields)
	}
	if len(set) > 0 {
		parts = append(parts, verb+" "+terminal.List(set, limit))
	}
	if len(removed) > 0 {
		parts = append(parts, "removed "+terminal.List(removed, limit))
	}
	return style, strings.Join(parts, "; ")
}
