package findings

import (
	"cmp"
	"fmt"
	"go/ast"
	"go/token"
	"regexp"
	"slices"
	"strings"

	"envshard.dev/envshard/cmd/envshard/internal/adopt/program"
)

var directivePattern = regexp.MustCompile(`(?i)^//\s*envshard:\s*(accept|leader)\b[\s:]*(.*?)\s*$`)

// Comments are what the author has told the command in the source.
type Comments struct{ directives []directive }

// A directive accepts a rule's findings between two positions. Without a rule,
// it keeps a controller that is set up there on the leader.
type directive struct {
	rule     Rule
	reason   string
	from, to token.Pos
	where    token.Position
}

// ReadComments refuses a comment that has no reason, or names no rule.
func ReadComments(p *program.Program) (*Comments, error) {
	c := &Comments{}
	for _, file := range p.Files {
		for _, group := range file.Comments {
			for _, comment := range group.List {
				match := directivePattern.FindStringSubmatch(comment.Text)
				if match == nil {
					continue
				}
				where := p.Fset.PositionFor(comment.Pos(), false)
				d := directive{reason: match[2], where: where}
				if strings.EqualFold(match[1], "accept") {
					word, reason, _ := strings.Cut(strings.Join(strings.Fields(d.reason), " "), " ")
					d.rule, d.reason = Rule(strings.ToLower(strings.TrimRight(word, ":,"))), reason
					if _, known := advice[d.rule]; !known {
						return nil, fmt.Errorf("%s:%d: %q is not a rule. Write \"//envshard:accept RULE REASON\", with one of %s, %s, %s, %s and %s",
							where.Filename, where.Line, word, SharedState, Gauge, Goroutine, OwnClient, Context)
					}
				}
				if d.reason = strings.TrimLeft(d.reason, "-:/ "); d.reason == "" {
					return nil, fmt.Errorf("%s:%d: the comment gives no reason. Add one to its line", where.Filename, where.Line)
				}
				d.from, d.to = subject(p.Fset.File(comment.Pos()), file, group)
				c.directives = append(c.directives, d)
			}
		}
	}
	return c, nil
}

// subject returns the code that a comment is about: the line that it ends, or
// else the statement, field or declaration that begins on the next line.
func subject(lines *token.File, file *program.File, comment *ast.CommentGroup) (from, to token.Pos) {
	line := func(pos token.Pos) int { return lines.PositionFor(pos, false).Line }
	trails := false
	for node := range ast.Preorder(file.File) {
		switch node.(type) {
		case *ast.Comment, *ast.CommentGroup:
			continue
		}
		trails = trails || node.Pos() < comment.Pos() && line(node.Pos()) == line(comment.Pos()) ||
			node.End() <= comment.Pos() && line(node.End()) == line(comment.Pos())
		if line(node.Pos()) == line(comment.End())+1 {
			to = max(to, node.End())
		}
	}
	if trails {
		return lines.LineStart(line(comment.Pos())), comment.Pos()
	}
	return comment.End(), to
}

// accepted returns the reason of a comment that accepts a rule at a position, or "".
func (c *Comments) accepted(rule Rule, pos token.Pos) string {
	for _, d := range c.directives {
		if d.rule == rule && d.covers(pos) {
			return d.reason
		}
	}
	return ""
}

func (d directive) covers(pos token.Pos) bool { return d.from <= pos && pos < d.to }

// KeepsOnLeader returns the reason of a comment that keeps the controller that is built at some positions on the leader, or "".
func (c *Comments) KeepsOnLeader(built []token.Pos) (reason string) {
	for _, pos := range built {
		reason = cmp.Or(reason, c.accepted("", pos))
	}
	return reason
}

// CheckPlaces refuses a comment that is to keep a controller on the leader, and is where none is built.
func (c *Comments) CheckPlaces(built []token.Pos) error {
	for _, d := range c.directives {
		if d.rule == "" && !slices.ContainsFunc(built, d.covers) {
			return fmt.Errorf("%s:%d: the comment is not at a statement that builds a controller, so it would keep none on the leader. "+
				"Move it above the one with NewControllerManagedBy, Complete or controller.New", d.where.Filename, d.where.Line)
		}
	}
	return nil
}
