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

func printDiff(term *terminal.Terminal, d report.Diff, maxReconciles int) {
	for _, r := range d.Reconciles {
		printReconcile(term, r, maxReconciles)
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
	switch {
	case s.Reconciled == 0:
	case s.Rounds == 0:
		term.Warnf("the build's release of envshard reconciles each object only once, so later steps are not shown.")
	case s.Unsettled > 0:
		term.Warnf("stopped at the limit of %s of an object, so there may be more. --max-reconciles raises it.", terminal.Count(maxReconciles, "reconcile"))
	default:
		term.Notef("Reconciled until nothing changed, which took up to %s of an object.", terminal.Count(s.Rounds, "reconcile"))
	}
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
	if s.Unsettled > 0 {
		summary += fmt.Sprintf(" %s did not settle.", terminal.Count(s.Unsettled, "object"))
	}
	term.Printf(terminal.Heading, "%s", summary)
}

func printReconcile(term *terminal.Terminal, r report.Reconcile, maxReconciles int) {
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
		if c.Unchecked != "" {
			term.Printf(terminal.Notice, "NOT CHECKED, because the server lacks an earlier dry run: %s", c.Unchecked)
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
	if r.Unsettled {
		term.Printf(terminal.Notice, "UNSETTLED: it had not come to rest after %s", terminal.Count(maxReconciles, "reconcile"))
	}
	term.Printf(terminal.Plain, "")
}
