package ui

import (
	"cmp"
	"net/http"
	"slices"

	"envshard.dev/envshard/cmd/envshard/internal/report"
)

// problemsShown is for each reason. The list of objects has the rest.
const problemsShown, busiestShown = 3, 5

type overviewView struct {
	*page
	Problems     []problemGroup
	Pauses       []string
	Environments []*environment
	Changes      []change
	Busiest      []report.ObjectLoad
	// These are for one second, in all replicas.
	Reconciles, Errors float64
}

func (overviewView) template() string { return "overview" }

// A problemGroup has the first few problems of one reason.
type problemGroup struct {
	Reason      string
	Shown       []report.Problem
	Count, More int
	// Passing says that these end by themselves.
	Passing bool
}

func (s *Server) overview(p *page, _ *http.Request) view {
	o := p.Operator
	p.Title, p.Tab = o.Name, "overview"
	v := overviewView{
		page: p, Problems: groupProblems(o.Problems), Environments: o.groups, Changes: o.changes,
	}
	for _, load := range o.Load.Objects {
		if len(v.Busiest) < busiestShown && (p.Namespace == "" || load.Object.Namespace == p.Namespace) {
			v.Busiest = append(v.Busiest, load)
		}
	}
	for _, group := range v.Problems {
		s.monitor.secrets.hideIn(group.Shown)
	}
	for _, pause := range o.Pauses {
		v.Pauses = append(v.Pauses, s.monitor.secrets.hideInPause(pause.Namespace, pause).Describe())
	}
	for _, i := range o.Load.Instances {
		v.Reconciles, v.Errors = v.Reconciles+i.Reconciles, v.Errors+i.Errors
	}
	return v
}

func groupProblems(problems []report.Problem) (groups []problemGroup) {
	for _, problem := range problems {
		at := slices.IndexFunc(groups, func(g problemGroup) bool { return g.Reason == problem.Reason })
		if at < 0 {
			at, groups = len(groups), append(groups, problemGroup{Reason: problem.Reason, Passing: problem.Reason == report.NoOwnerYet})
		}
		g := &groups[at]
		if g.Count++; len(g.Shown) < problemsShown && (!g.Passing || g.Count == 1) {
			g.Shown = append(g.Shown, problem)
		} else {
			g.More++
		}
	}
	slices.SortFunc(groups, func(a, b problemGroup) int {
		return cmp.Or(trueFirst(b.Passing, a.Passing), cmp.Compare(a.Reason, b.Reason))
	})
	return groups
}
