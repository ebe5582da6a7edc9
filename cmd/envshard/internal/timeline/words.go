package timeline

import (
	"fmt"
	"slices"
	"strings"

	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/cmd/envshard/internal/terminal"
	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/format"
)

// fieldsOnALine is how many fields a line names, without -o wide.
const fieldsOnALine = 6

// Who names the writer.
func (e Entry) Who() string {
	switch {
	case e.Writer == nil && (e.Type == Owner || e.Type == Route):
		return "-"
	case e.Writer == nil:
		return "(unknown)"
	case e.Writer.Inferred:
		return e.Writer.Manager + " (inferred)"
	default:
		return e.Writer.Manager
	}
}

// What words what happened. Unless wide is set, it cuts long messages and lists short.
func (e Entry) What(wide bool) (terminal.Style, string) {
	style, what := e.describe(wide)
	if e.AfterGap {
		what += " (while the watch was down)"
	}
	return style, what
}

func (e Entry) describe(wide bool) (terminal.Style, string) {
	message := e.Message
	if !wide {
		message = terminal.Shorten(message, 300)
	}
	switch e.Type {
	case Deleted:
		return terminal.Notice, "deleted it"
	case Event:
		text := fmt.Sprintf("Event %s %s: %s", e.Event.Type, e.Event.Reason, message)
		if e.Event.Count > 1 {
			text += fmt.Sprintf(" (%d times)", e.Event.Count)
		}
		if e.Event.Type == "Warning" {
			return terminal.Notice, text
		}
		return terminal.Plain, text
	case Route:
		if e.Route.Source == decision.FromDefault {
			return terminal.Heading, fmt.Sprintf("route: to %s, the default", e.Route.Environment)
		}
		return terminal.Heading, fmt.Sprintf("route: to %s, by the %s's %q", e.Route.Environment, e.Route.Source, terminal.Shorten(e.Route.Value, 80))
	case Owner:
		if o := e.Owner; o != nil {
			return terminal.Heading, fmt.Sprintf("owner: %s, instance %s on %s", o.Environment, o.Instance, terminal.Shorten(o.Host, 64))
		}
		return terminal.Notice, strings.TrimSpace("owner: nobody. " + message)
	case Paused:
		if e.Pause.Quarantine != (format.Quarantine{}) {
			return terminal.Bad, "quarantined it for " + e.Operator + ", " + report.DescribePause(*e.Pause)
		}
		return terminal.Notice, "paused it for " + e.Operator + ", " + report.DescribePause(*e.Pause)
	case Resumed:
		return terminal.Heading, "resumed it for " + e.Operator
	default:
		return e.describeWrite(wide)
	}
}

func (e Entry) describeWrite(wide bool) (style terminal.Style, _ string) {
	verb := map[Type]string{Found: "had set", Created: "created it with", Changed: "set"}[e.Type]
	if len(e.Fields) == 0 {
		return style, map[Type]string{
			Found: "has no record of its writers", Created: "created it", Changed: "wrote it, and no value differs",
		}[e.Type]
	}
	// A short line has room for the fields that matter most: those that go back and forth, and then what is not metadata.
	rank := func(f Field) int {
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
	for _, f := range slices.SortedStableFunc(slices.Values(e.Fields), func(a, b Field) int { return rank(a) - rank(b) }) {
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
	if wide {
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
