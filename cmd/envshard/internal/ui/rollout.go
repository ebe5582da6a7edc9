package ui

import (
	"encoding/json"
	"net/http"
	"slices"
	"time"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/cmd/envshard/internal/terminal"
	"envshard.dev/envshard/internal/rollout"
)

const (
	// A trend starts with a sample at this interval. Whenever it has maxSamples, it drops
	// every other one and doubles the interval.
	sampleEvery, maxSamples = 2 * time.Second, 400
	// sampleAfterEnd is how long a trend goes on after its rollout, to show the objects going back.
	sampleAfterEnd = 30 * time.Second
)

// A trend is the canary beside the default environment over time. No Lease has that, so it
// starts when the page is first served.
type trend struct {
	samples []sample
	every   time.Duration
	// number is that of the rollout, which was last seen to be active at activeAt.
	number   int
	activeAt time.Time
}

type sample struct {
	at            time.Time
	canary, other rollout.Side
}

// next returns the trend with another sample, if one is due. It leaves the samples of t as they are.
func (t trend) next(s *cluster.Snapshot, now time.Time) trend {
	c := s.Canary
	if c.Active() {
		// A new plan for a canary that has objects continues its trend.
		if len(t.samples) == 0 || t.samples[0].canary.Environment != c.Environment || (c.Number != t.number && c.Percent == 0) {
			t = trend{every: sampleEvery}
		}
		t.number, t.activeAt = c.Number, now
	}
	if now.Sub(t.activeAt) > sampleAfterEnd || c.Environment == "" || (len(t.samples) > 0 && now.Sub(t.samples[len(t.samples)-1].at) < t.every) {
		return t
	}
	if len(t.samples) == maxSamples {
		var fewer []sample
		for pair := range slices.Chunk(t.samples, 2) {
			fewer = append(fewer, pair[0])
		}
		t.samples, t.every = fewer, 2*t.every
	}
	comparison := report.Compare(s, c.Environment)
	t.samples = append(t.samples, sample{now, comparison.Canary, comparison.Default})
	return t
}

type rolloutView struct {
	*page
	Comparison report.Comparison
	Style      terminal.Style
	Summary    string
	Steps      []step
	Charts     []chart
	// Judged has the figures for which the canary was rolled back, or else those of now.
	Judged   report.Comparison
	JudgedAt time.Time
	// Suggestion is the command that starts a rollout, where there has been none.
	Suggestion string
}

func (rolloutView) template() string { return "rollout" }

// A step is one percentage of the plan.
type step struct {
	Percent int
	Style   terminal.Style
	Word    string
}

// A chart has the JSON that charts.js draws.
type chart struct{ Title, Data string }

func (s *Server) rollout(p *page, _ *http.Request) view {
	o := p.Operator
	p.Title, p.Tab = "Rollout", "rollout"
	v := rolloutView{page: p, Comparison: report.Compare(o.snapshot, o.snapshot.Canary.Environment)}
	if o.snapshot.Canary.Environment == "" {
		words := []string{"canary", "next", "--steps", "10,50,100", "--operator", o.Name}
		v.Suggestion = terminal.ShellLine(slices.Concat(s.options.Invocation.Program, words, s.options.Invocation.Flags)...)
		return v
	}
	v.Judged, v.Style, v.Summary, v.Charts = v.Comparison, terminal.Heading, o.snapshot.Canary.Describe(), o.trend.charts()
	if r := v.Comparison.Rollout; r != nil {
		v.Summary, v.Steps = r.Summary, steps(r, o.snapshot.Canary.Next())
		switch r.State {
		case rollout.Completed:
			v.Style = terminal.Good
		case rollout.RolledBack:
			v.Style = terminal.Bad
		}
		if last := len(r.History) - 1; last >= 0 && r.History[last].Failed && r.Percent == 0 {
			v.Judged, v.JudgedAt = v.Comparison.At(r.History[last]), r.History[last].At
		}
	}
	return v
}

func steps(r *report.Rollout, preparing int) (all []step) {
	for _, percent := range r.Steps {
		s := step{Percent: percent, Word: "to come"}
		switch over := r.State == rollout.RolledBack || r.State == rollout.Ended; {
		case percent == preparing:
			s.Style, s.Word = terminal.Heading, "preparing"
		case percent == r.Percent && r.State == rollout.Trying:
			s.Style, s.Word = terminal.Heading, "being watched since "+clock(r.Since)
		case percent <= r.Percent, over && percent < r.From:
			s.Style, s.Word = terminal.Good, "passed"
		case percent == r.From && r.State == rollout.RolledBack:
			s.Style, s.Word = terminal.Bad, "went back at "+clock(r.Since)
		case percent == r.From && over:
			s.Style, s.Word = terminal.Notice, "ended at "+clock(r.Since)
		case over:
			s.Word = "not reached"
		}
		all = append(all, s)
	}
	return all
}

func (t trend) charts() (charts []chart) {
	if len(t.samples) < 2 {
		return nil
	}
	for _, figure := range []struct {
		title string
		of    func(rollout.Side) float64
	}{
		{"Objects", func(s rollout.Side) float64 { return float64(s.Objects) }},
		{"Failing objects", func(s rollout.Side) float64 { return float64(s.Failing) }},
		{"Errors a second", func(s rollout.Side) float64 { return s.Errors }},
		{"Writes a minute for each object", func(s rollout.Side) float64 { return s.WritesPerObject }},
	} {
		var plot struct {
			Names [2]string    `json:"names"`
			Data  [3][]float64 `json:"data"`
		}
		for _, s := range t.samples {
			plot.Names = [2]string{s.canary.Environment, s.other.Environment}
			for i, value := range []float64{float64(s.at.Unix()), figure.of(s.canary), figure.of(s.other)} {
				plot.Data[i] = append(plot.Data[i], value)
			}
		}
		data, _ := json.Marshal(plot) // Every figure is finite.
		charts = append(charts, chart{figure.title, string(data)})
	}
	return charts
}
