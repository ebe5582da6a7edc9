// Package report turns measurements into a table, JSON and SVG figures.
package report

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
)

// A Sample has one value for each round.
type Sample []float64

// Add appends a round's value.
func (s *Sample) Add(value float64) { *s = append(*s, value) }

// Median needs at least one value.
func (s Sample) Median() float64 {
	sorted := slices.Sorted(slices.Values(s))
	return (sorted[(len(s)-1)/2] + sorted[len(s)/2]) / 2
}

// String gives the median and the range.
func (s Sample) String() string {
	if len(s) == 0 {
		return "-"
	}
	if least, most := number(slices.Min(s)), number(slices.Max(s)); least != most {
		return fmt.Sprintf("%s (%s to %s)", number(s.Median()), least, most)
	}
	return number(s[0])
}

// number keeps three significant digits, and never uses an exponent.
func number(value float64) string {
	if math.Abs(value) >= 100 {
		return strconv.FormatFloat(value, 'f', 0, 64)
	}
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(value, 'g', 3, 64), 64)
	return strconv.FormatFloat(rounded, 'f', -1, 64)
}

// A Target is a bound on envshard's median.
type Target struct {
	// Bound is a multiple of the baseline's median if Relative is set.
	Bound    float64 `json:"bound"`
	Relative bool    `json:"relative"`
	AtLeast  bool    `json:"atLeast"`
}

// AtMost bounds the figure itself.
func AtMost(bound float64) *Target { return &Target{Bound: bound} }

// AtMostTimes bounds the ratio to the baseline from above.
func AtMostTimes(bound float64) *Target { return &Target{Bound: bound, Relative: true} }

// AtLeastTimes bounds the ratio to the baseline from below.
func AtLeastTimes(bound float64) *Target { return &Target{Bound: bound, Relative: true, AtLeast: true} }

// A Line is one measure.
type Line struct {
	Measure  string `json:"measure"`
	Unit     string `json:"unit"`
	Baseline Sample `json:"baseline,omitempty"`
	Envshard Sample `json:"envshard"`
	// Target is nil for a figure that is given only for information.
	Target *Target `json:"target,omitempty"`
}

func (l Line) ratio() float64 { return l.Envshard.Median() / l.Baseline.Median() }

func (l Line) cells() []string {
	ratio, target := "", ""
	if len(l.Baseline) > 0 && l.Baseline.Median() != 0 {
		ratio = number(l.ratio()) + "×"
	}
	if t := l.Target; t != nil {
		figure, bound := l.Envshard.Median(), number(t.Bound)
		if t.Relative {
			figure, bound = l.ratio(), bound+"×"
		}
		met, sign := figure <= t.Bound, "≤ "
		if t.AtLeast {
			met, sign = figure >= t.Bound, "≥ "
		}
		if target = sign + bound + ": met"; !met {
			target = sign + bound + ": MISSED"
		}
	}
	return []string{l.Measure, l.Unit, l.Baseline.String(), l.Envshard.String(), ratio, target}
}

// A Report is the result of one run.
type Report struct {
	// Setting describes the machine and the sizes.
	Setting string `json:"setting"`
	Lines   []Line `json:"lines"`
	// Scaling has reconciles a second for one replica, two, and so on.
	Scaling []Series `json:"scaling,omitempty"`
	// Failover has seconds until a peer reconciles.
	Failover []Bar `json:"failover,omitempty"`
}

// Add appends a line. The baseline and the target may be nil.
func (r *Report) Add(measure, unit string, baseline, envshard Sample, target *Target) {
	r.Lines = append(r.Lines, Line{measure, unit, baseline, envshard, target})
}

// WriteTable writes Markdown that is also aligned for a terminal.
func (r *Report) WriteTable(out io.Writer) error {
	w := tabwriter.NewWriter(out, 0, 0, 1, ' ', 0)
	row := func(cells ...string) { fmt.Fprintf(w, "| %s\t|\n", strings.Join(cells, "\t| ")) }
	fmt.Fprintf(w, "%s\n\n", r.Setting)
	row("measure", "unit", "baseline", "envshard", "ratio", "target")
	row(slices.Repeat([]string{"---"}, 6)...)
	for _, line := range r.Lines {
		row(line.cells()...)
	}
	return w.Flush()
}
