package ui

import (
	"net/http"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/cmd/envshard/internal/terminal"
)

type objectView struct {
	*page
	Object          report.Reference
	Gone, Untrusted bool
	// Explanation is nil for an object that is not the operator's.
	Explanation   *report.Explanation
	Style         terminal.Style
	Summary       string
	Problems      []report.Problem
	Place, Health []report.Fact

	Fights []fight
	Lanes  lanes
	// Log has the latest first.
	Log []line
	// Missing says what the timeline leaves out, and Latest how its watches are doing.
	Missing []string
	Latest  string
}

func (objectView) template() string { return "object" }

func (s *Server) object(p *page, r *http.Request) view {
	key := subject{p.Operator.LeaseNamespace, p.Operator.Name, r.PathValue("kind"), r.PathValue("namespace"), r.PathValue("name")}
	p.Title, p.Tab = key.name, "objects"
	// The survey lacks that namespace's route and Events, so the explanation could be wrong.
	if p.Namespace != "" && key.namespace != "" && key.namespace != p.Namespace {
		return emptyView{page: p, Message: "This page was started for the namespace " + p.Namespace + " alone.", missing: true}
	}
	w, err := s.watches.get(key)
	if err != nil {
		return emptyView{page: p, Message: sentence(err.Error())}
	}
	story := w.story.Load()
	switch {
	case story.failure != nil:
		return emptyView{page: p, Message: sentence(story.failure.Error()) + " This page keeps looking."}
	case story.object.Name == "":
		return emptyView{page: p, Message: "Reading it, and what it owns.", Busy: true}
	}
	v := s.tell(p, story)
	v.Missing, v.Latest = w.notices.read()
	return v
}

func (s *Server) tell(p *page, story *story) objectView {
	v := objectView{page: p, Object: story.object, Gone: story.gone, Untrusted: story.untrusted, Fights: story.history.fights()}
	if story.explanation != nil && !story.gone {
		e := s.monitor.secrets.hideInFacts(*story.explanation)
		v.Explanation, v.Problems = &e, slices.Clone(e.Problems)
		v.Style, v.Summary = e.Summary()
		v.Place = e.Facts()[1:] // The first names the object.
		if at := slices.IndexFunc(v.Place, func(f report.Fact) bool { return f.Name == "Health" }); at >= 0 {
			v.Place, v.Health = v.Place[:at], v.Place[at+1:]
		}
	}
	// Write wars and conflicts are found for the whole operator, and are often over a child.
	family := sets.New(v.Object)
	for _, l := range story.history.lines {
		family.Insert(l.Object)
	}
	for _, problem := range p.Operator.Problems {
		if problem.Object != nil && family.Has(*problem.Object) && (problem.Reason == report.WriteWar || problem.Reason == report.WriteConflicts) {
			v.Problems = append(v.Problems, problem)
		}
	}
	s.monitor.secrets.hideIn(v.Problems)
	for i, problem := range v.Problems {
		if problem.Object != nil && *problem.Object != v.Object {
			v.Problems[i].Message = problem.Object.String() + ": " + problem.Message
		}
	}
	if len(v.Problems) > 0 && v.Style == terminal.Good {
		v.Style, v.Summary = terminal.Notice, strings.TrimSuffix(v.Summary, ".")+", but there is a problem."
	}
	v.Lanes, v.Log = newLanes(story.history.latestTurns()), first(linesShown, story.history.lines)
	return v
}
