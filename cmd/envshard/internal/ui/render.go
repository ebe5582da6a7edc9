package ui

import (
	"bytes"
	"embed"
	"fmt"
	"html/template"
	"net/http"
	"net/url"
	"path"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/cespare/xxhash/v2"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/cmd/envshard/internal/terminal"
)

// files has the two libraries as their authors publish them, each in a folder
// that names its version and has its licence.
//
//go:embed static templates
var files embed.FS

// templates are parsed at their first use, so that the other commands do not pay for it.
var templates = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("").Funcs(template.FuncMap{
		// text is for what others wrote. The template keeps markup out, and this the invisible characters.
		"text":     func(limit int, text string) string { return terminal.Escape(terminal.Shorten(text, limit)) },
		"sentence": sentence, "number": number, "count": terminal.Count, "lower": strings.ToLower, "splitAfter": strings.SplitAfter,
		"rate":    func(x float64) string { return strconv.FormatFloat(x, 'f', 1, 64) },
		"percent": func(x float64) string { return strconv.FormatFloat(100*x, 'f', 0, 64) + "%" },
		"clock":   clock, "localTimes": localTimes,
		"tone": func(style terminal.Style) string {
			return map[terminal.Style]string{terminal.Good: "good", terminal.Notice: "warn", terminal.Bad: "bad", terminal.Heading: "info"}[style]
		},
	}).ParseFS(files, "templates/*.html"))
})

// A page is what every screen has around its own content.
type page struct {
	Root, Cluster, Namespace string
	Title, Tab               string
	Caption                  *Caption
	Operators                []*operator
	// Operator is the one that the screen is about. Only the screen "empty" may have none.
	Operator *operator
	Warnings []string
	// Stale says why the data is still that of At. It is empty while the data is current.
	Stale string
	At    time.Time
}

// A view is a screen that is ready to be drawn.
type view interface{ template() string }

// A screen fills in the title and the tab of a page, and adds its content.
type screen func(*page, *http.Request) view

// An emptyView stands in for a screen that has nothing to show.
type emptyView struct {
	*page
	Message string
	// Busy says that something is on its way, and missing that the address is wrong.
	Busy, missing bool
}

func (emptyView) template() string { return "empty" }

func (s *Server) notFound(p *page, _ *http.Request) view {
	p.Title = "There is no such screen"
	return emptyView{page: p, Message: "Check the address, or choose a screen above.", missing: true}
}

func (s *Server) handler(show screen) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.visited.Store(true)
		v := s.view(show, r)
		var document bytes.Buffer
		if err := templates().ExecuteTemplate(&document, v.template(), v); err != nil {
			http.Error(w, "cannot draw the page: "+err.Error(), http.StatusInternalServerError)
			return
		}
		// The script compares the tag itself, so that nothing of the cluster lands in the browser's cache.
		tag := fmt.Sprintf(`"%x"`, xxhash.Sum64(document.Bytes()))
		w.Header().Set("ETag", tag)
		w.Header().Set("Cache-Control", "no-store")
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		if r.Header.Get("If-None-Match") == tag {
			w.WriteHeader(http.StatusNotModified)
			return
		}
		if empty, ok := v.(emptyView); ok && empty.missing {
			w.WriteHeader(http.StatusNotFound)
		}
		_, _ = document.WriteTo(w) // It fails if the tab was closed.
	})
}

func (s *Server) view(show screen, r *http.Request) view {
	f := s.monitor.latest()
	p := &page{
		Root: s.root, Cluster: s.options.Cluster, Namespace: s.options.Namespace, Caption: s.caption.Load(),
		Operators: f.operators, Warnings: f.warnings, At: f.at,
	}
	switch {
	case len(f.operators) == 0 && f.failure != nil:
		p.Title = "No operator to show"
		return emptyView{page: p, Message: sentence(f.failure.Error()) + " This page keeps looking."}
	case len(f.operators) == 0:
		p.Title = "Reading the cluster"
		return emptyView{page: p, Message: f.progress, Busy: true}
	case f.failure != nil:
		p.Stale = sentence(f.failure.Error())
	case time.Since(f.at) > staleAfter:
		p.Stale = "The cluster does not answer."
	}
	if p.Stale != "" && f.heard != nil {
		f = f.heard
		p.Operators, p.At = f.operators, f.at
	}
	p.Operator = f.operators[0]
	if name, leases := r.PathValue("operator"), r.PathValue("leases"); name != "" {
		if p.Operator = f.operator(leases, name); p.Operator == nil {
			p.Title = "There is no such operator"
			return emptyView{page: p, Message: fmt.Sprintf("No operator %q has a Lease in the namespace %q.", name, leases), missing: true}
		}
	}
	return show(p, r)
}

// Namesake returns another operator that has the name of the screen's, or nil.
func (p *page) Namesake() *operator {
	for _, o := range p.Operators {
		if p.Operator != nil && o != p.Operator && o.Name == p.Operator.Name {
			return o
		}
	}
	return nil
}

// Home returns the path of an operator's overview, which starts those of its other screens.
func (p *page) Home(o *operator) string { return path.Join(p.Root, "of", o.LeaseNamespace, o.Name) }

// Link returns the path of an object's screen, or "" for a key that names no object.
func (p *page) Link(object report.Reference) string {
	if object.Kind == "" || p.Operator == nil {
		return ""
	}
	return path.Join(p.Home(p.Operator), "objects", url.PathEscape(kindName(object)), url.PathEscape(object.Namespace), url.PathEscape(object.Name))
}

// kindName names an object's kind as kubectl prints and takes it.
func kindName(object report.Reference) string {
	return schema.GroupKind{Group: object.Group, Kind: strings.ToLower(object.Kind)}.String()
}

// sentence makes one of an error or a warning.
func sentence(text string) string {
	if text == "" {
		return ""
	}
	first, size := utf8.DecodeRuneInString(text)
	if !strings.HasSuffix(text, ".") && !strings.HasSuffix(text, "?") {
		text += "."
	}
	return string(unicode.ToUpper(first)) + text[size:]
}

// number puts commas between the thousands of a count.
func number(n int) string {
	if n < 1000 {
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("%s,%03d", number(n/1000), n%1000)
}

// clock gives the date too, unless it is today's.
func clock(t time.Time) string {
	return strings.TrimPrefix(t.Local().Format(time.DateTime), time.Now().Format(time.DateOnly)+" ")
}

var timestamp = regexp.MustCompile(`\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ`)

// localTimes gives the times in a command's message as the rest of the page does. An error that it quotes stays as it is.
func localTimes(message string) string {
	ours, _, _ := strings.Cut(message, report.ErrorFollows)
	return timestamp.ReplaceAllStringFunc(ours, func(text string) string {
		if t, err := time.Parse(time.RFC3339, text); err == nil {
			return clock(t)
		}
		return text
	}) + message[len(ours):]
}
