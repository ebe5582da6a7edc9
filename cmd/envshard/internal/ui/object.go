package ui

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/cmd/envshard/internal/terminal"
	"envshard.dev/envshard/cmd/envshard/internal/timeline"
)

const (
	// entriesShown is how many marks the lanes have, and how many lines the log.
	entriesShown = 60
	// repeatsWithin is how many lines back the log looks for one that an entry repeats. The
	// turns of a war would otherwise push all else out of it.
	repeatsWithin = 4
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

// A line is an entry of the timeline, in the words of "envshard watch".
type line struct {
	timeline.Entry
	Style terminal.Style
	Text  string
	// Times counts the entries that it stands for. Its time is that of the latest.
	Times int
}

// A fight is a field that goes back and forth.
type fight struct {
	Object  report.Reference
	Path    string
	Writers []string
	Turns   int
}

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
	v := objectView{page: p, Object: story.object, Gone: story.gone, Untrusted: story.untrusted, Fights: fights(story.entries)}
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
	for _, e := range story.entries {
		family.Insert(e.Object)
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
	lines := make([]line, len(story.entries))
	for i, e := range story.entries {
		lines[i] = line{Entry: e, Times: 1}
		lines[i].Style, lines[i].Text = e.What(false)
	}
	v.Lanes, v.Log = newLanes(lines[max(0, len(lines)-entriesShown):]), foldLog(lines)
	return v
}

// foldLog returns the latest lines first, with the turns of a war folded into one line for each side.
func foldLog(lines []line) (log []line) {
	for _, l := range slices.Backward(lines) {
		recent := log[max(0, len(log)-repeatsWithin):]
		at := slices.IndexFunc(recent, func(r line) bool {
			return r.Text == l.Text && r.Object == l.Object && laneOf(r.Entry) == laneOf(l.Entry)
		})
		switch {
		case at >= 0 && l.Type == timeline.Changed:
			recent[at].Times++
		case len(log) == entriesShown:
			return log
		default:
			log = append(log, l)
		}
	}
	return log
}

// fights adds up the fields that the timeline has marked, with the most turns first.
func fights(entries []timeline.Entry) (all []fight) {
	type field struct {
		object report.Reference
		path   string
	}
	index := map[field]int{}
	for _, e := range entries {
		for _, f := range e.Fields {
			if _, known := index[field{e.Object, f.Path}]; f.BackAndForth && !known {
				index[field{e.Object, f.Path}], all = len(all), append(all, fight{Object: e.Object, Path: f.Path})
			}
		}
	}
	for _, e := range entries {
		for _, f := range e.Fields {
			at, known := index[field{e.Object, f.Path}]
			if known && e.Type == timeline.Changed && !slices.Contains(all[at].Writers, laneOf(e)) {
				all[at].Writers = append(all[at].Writers, laneOf(e))
			}
			if f.BackAndForth {
				all[at].Turns++
			}
		}
	}
	slices.SortStableFunc(all, func(a, b fight) int { return cmp.Compare(b.Turns, a.Turns) })
	return all[:min(len(all), 10)]
}
