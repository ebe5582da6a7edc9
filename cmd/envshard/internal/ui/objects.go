package ui

import (
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"envshard.dev/envshard/cmd/envshard/internal/report"
)

const (
	rowsOnAPage = 50
	// maxChoices bounds a filter's menu. The search finds the namespaces that it leaves out.
	maxChoices = 200
)

type objectsView struct {
	*page
	Search  string
	Filters []filter
	// Partition and Problem are the filters that only a link sets.
	Partition, Problem string
	Filtered           bool

	Rows []*row
	// First and Last count from 1, among the rows that match.
	First, Last, Matches int
	Previous, Next       string
}

func (objectsView) template() string { return "objects" }

// A filter is a menu of the values that one column has.
type filter struct {
	Name, Chosen string
	Choices      []string
	of           func(*row) string
}

func (s *Server) objects(p *page, r *http.Request) view {
	p.Title, p.Tab = "Objects", "objects"
	query := r.URL.Query()
	get := func(name string) string { return strings.TrimSpace(query.Get(name)) }
	v := objectsView{page: p, Search: query.Get("q"), Partition: get("partition"), Problem: get("problem"), Filters: []filter{
		{Name: "kind", of: func(r *row) string { return r.Object.Kind }},
		{Name: "namespace", of: func(r *row) string { return r.Object.Namespace }},
		{Name: "environment", of: func(r *row) string { return r.Environment }},
		{Name: "replica", of: func(r *row) string { return r.Instance }},
		{Name: "state", of: func(r *row) string { return r.State }},
		{Name: "health", of: func(r *row) string { return string(r.Health) }},
	}}

	rows := slices.Clone(p.Operator.rows)
	keep := func(matches func(*row) bool) {
		rows, v.Filtered = slices.DeleteFunc(rows, func(r *row) bool { return !matches(r) }), true
	}
	for i := range v.Filters {
		f := &v.Filters[i]
		if f.fill(p.Operator.rows, get(f.Name)); f.Chosen != "" {
			keep(func(r *row) bool { return f.of(r) == f.Chosen })
		}
	}
	// An object can be typed as "ci", "team-a/ci" or "token/ci".
	for word := range strings.FieldsSeq(strings.ToLower(v.Search)) {
		keep(func(r *row) bool {
			o := r.Object
			return strings.Contains(strings.ToLower(o.Namespace+"/"+o.Name+" "+o.Kind+"/"+o.Name), word)
		})
	}
	if v.Partition != "" {
		keep(func(r *row) bool { return strconv.Itoa(r.Partition) == v.Partition })
	}
	if v.Problem != "" {
		objects := sets.Set[report.Reference]{}
		for _, problem := range p.Operator.Problems {
			if problem.Object != nil && strings.EqualFold(problem.Reason, v.Problem) {
				objects.Insert(*problem.Object)
			}
		}
		keep(func(r *row) bool { return objects.Has(r.Object) })
	}
	v.paginate(rows, query)
	return v
}

// fill finds the filter's choices. One that is chosen stays among them when no object has it any more.
func (f *filter) fill(rows []*row, typed string) {
	values := sets.Set[string]{}
	for _, r := range rows {
		values.Insert(f.of(r))
	}
	f.Choices, f.Chosen = sets.List(values.Delete("")), typed
	if at := slices.IndexFunc(f.Choices, func(choice string) bool { return strings.EqualFold(choice, typed) }); at >= 0 {
		f.Chosen = f.Choices[at]
	}
	if f.Choices = f.Choices[:min(len(f.Choices), maxChoices)]; f.Chosen != "" && !slices.Contains(f.Choices, f.Chosen) {
		f.Choices = append(f.Choices, f.Chosen)
	}
}

// paginate shows the nearest page that there is: the list may have shrunk since the link was made.
func (v *objectsView) paginate(rows []*row, query url.Values) {
	pages := max(1, (len(rows)+rowsOnAPage-1)/rowsOnAPage)
	number, _ := strconv.Atoi(query.Get("page"))
	number = min(max(number, 1), pages)
	v.First, v.Last, v.Matches = (number-1)*rowsOnAPage+1, min(number*rowsOnAPage, len(rows)), len(rows)
	v.Rows = rows[v.First-1 : v.Last]
	link := func(number int) string {
		other := maps.Clone(query)
		other.Set("page", strconv.Itoa(number))
		return "?" + other.Encode()
	}
	if number > 1 {
		v.Previous = link(number - 1)
	}
	if number < pages {
		v.Next = link(number + 1)
	}
}
