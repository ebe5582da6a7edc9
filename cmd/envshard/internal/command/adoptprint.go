package command

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"envshard.dev/envshard/cmd/envshard/internal/adopt"
	"envshard.dev/envshard/cmd/envshard/internal/adopt/findings"
	"envshard.dev/envshard/cmd/envshard/internal/terminal"
)

func (a *app) printAdoption(result *adopt.Result) {
	line := func(format string, args ...any) { a.term.Printf(terminal.Plain, format, args...) }
	if !result.Written && result.Diff != "" {
		for text := range strings.Lines(result.Diff) {
			a.term.Code(map[byte]terminal.Style{'-': terminal.Bad, '+': terminal.Good}[text[0]], strings.TrimSuffix(text, "\n"))
		}
		line("")
	}
	a.printFindings(result.Findings)
	rows := [][]string{{"CONTROLLER", "PLACEMENT", "BUILT AT", "WHY"}}
	for _, c := range result.Controllers {
		rows = append(rows, []string{c.Name, string(c.Placement), fmt.Sprintf("%s:%d", c.File, c.Line), cmp.Or(c.Reason, "-")})
	}
	if len(result.Controllers) > 0 {
		a.term.Table(rows)
		line("")
	}
	if len(result.Upgraded) > 0 {
		line("go.mod gets later versions of %s: %s.", terminal.Count(len(result.Upgraded), "module"), terminal.List(result.Upgraded, 5))
	}
	for _, note := range result.Notes {
		line("%s", note)
	}
	summary := fmt.Sprintf("%s, and %d more accepted.", terminal.Count(len(result.Findings), "finding"), len(result.Accepted))
	if len(result.Accepted) == 0 {
		summary = terminal.Count(len(result.Findings), "finding") + "."
	}
	switch {
	case result.Written:
		line("%s Changed %s.", summary, strings.Join(result.Files, ", "))
	case len(result.Files) > 0:
		line("%s Add --write to change %s.", summary, terminal.Count(len(result.Files), "file"))
	default:
		line("%s Nothing to change.", summary)
	}
}

// printFindings gives the harm and the fix once for all the findings of one variable.
func (a *app) printFindings(all []*findings.Finding) {
	line := func(format string, args ...any) { a.term.Printf(terminal.Plain, format, args...) }
	for all = slices.Clone(all); len(all) > 0; {
		first := all[0]
		all = slices.DeleteFunc(all, func(f *findings.Finding) bool {
			if f != first && (f.Variable == "" || f.Variable != first.Variable || f.Controller != first.Controller || f.Harm != first.Harm) {
				return false
			}
			a.term.Printf(terminal.Heading, "%s:%d: %s: %s %s", f.File, f.Line, f.Rule, f.Controller, f.Message)
			line("    path: %s", strings.Join(f.Path, " > "))
			return true
		})
		line("    harm: %s", first.Harm)
		if first.Mended {
			line("    fix:  %s The diff does that.", first.Fix)
		} else {
			line("    fix:  %s", first.Fix)
			line("          Or say why it is safe, above %s: //envshard:accept %s REASON", cmp.Or(first.Variable, "that line"), first.Rule)
		}
		line("")
	}
}
