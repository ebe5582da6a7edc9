package command

import (
	"fmt"
	"path"
	"strings"

	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/cmd/envshard/internal/terminal"
)

// maxSkippedNames is how many of the objects that were not reconciled a warning names.
const maxSkippedNames = 5

func printDiff(term *terminal.Terminal, d report.Diff) {
	for _, r := range d.Reconciles {
		printReconcile(term, r)
	}
	if len(d.NotRun) > 0 {
		term.Notef("Not run in a shadow: %s.", strings.Join(d.NotRun, ", "))
	}
	if len(d.Skipped) > 0 {
		var names []string
		for _, object := range d.Skipped[:min(len(d.Skipped), maxSkippedNames)] {
			names = append(names, object.String())
		}
		if more := len(d.Skipped) - len(names); more > 0 {
			names = append(names, fmt.Sprintf("and %d more", more))
		}
		term.Warnf("no controller of the build asked for %s.", strings.Join(names, ", "))
	}

	s := d.Summary
	summary := fmt.Sprintf("Reconciled %d of %s: %d to create, %d to change, %d to delete.", s.Reconciled, terminal.Count(s.Chosen, "object"), s.Created, s.Changed, s.Deleted)
	if s.Restarts > 0 {
		summary += fmt.Sprintf(" %s would restart pods.", terminal.Count(s.Restarts, "change"))
	}
	if s.Refused > 0 {
		summary += fmt.Sprintf(" %s refused.", terminal.Count(s.Refused, "write"))
	}
	if s.Failed > 0 {
		summary += fmt.Sprintf(" %s failed.", terminal.Count(s.Failed, "reconcile"))
	}
	term.Printf(terminal.Heading, "%s", summary)
}

func printReconcile(term *terminal.Terminal, r report.Reconcile) {
	if r.Object == (report.Reference{}) {
		term.Printf(terminal.Heading, "# Writes that cannot be traced to a reconcile")
	} else {
		term.Printf(terminal.Heading, "# %s, by the controller %s", r.Object, r.Controller)
	}
	for _, c := range r.Changes {
		if c.RestartsPods {
			term.Printf(terminal.Notice, "would %s %s, which RESTARTS PODS", c.Action, c.Object)
		} else {
			term.Printf(terminal.Plain, "would %s %s", c.Action, c.Object)
		}
		for line := range strings.Lines(c.Diff) {
			style := map[byte]terminal.Style{'-': terminal.Bad, '+': terminal.Good}[line[0]]
			term.Printf(style, "%s", strings.TrimSuffix(line, "\n"))
		}
	}
	for _, w := range r.Refused {
		term.Printf(terminal.Bad, "REFUSED: %s: %s", strings.TrimSpace(w.Verb+" "+w.Resource+" "+path.Join(w.Namespace, w.Name)), w.Reason)
	}
	if r.Error != "" {
		term.Printf(terminal.Bad, "FAILED: %s", r.Error)
	}
	term.Printf(terminal.Plain, "")
}
