package ui

import (
	"cmp"
	"slices"
	"time"

	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/cmd/envshard/internal/terminal"
	"envshard.dev/envshard/cmd/envshard/internal/timeline"
)

const (
	// linesKept is how much of a history is kept. linesShown is how many lines the log has, and how many marks the lanes.
	linesKept, linesShown = 500, 60
	// repeatsWithin is how many lines back to look for one that an entry repeats.
	repeatsWithin = 4
	// turnsKept is how many marks one line can have in the lanes.
	turnsKept = 12
)

// A history is an object's timeline, with repeated writes folded into one line. The turns
// of a war would otherwise push all that led up to it off the page within seconds.
type history struct {
	// lines has the latest first.
	lines   []line
	entries int
}

// A line is an entry of the timeline, in the words of "envshard watch".
type line struct {
	timeline.Entry
	Style terminal.Style
	Text  string
	// Times counts the entries that it stands for. Its time is that of the latest.
	Times int
	turns []turn
}

// A turn is one of the entries that a line stands for.
type turn struct {
	number int
	at     time.Time
}

// A fight is a field that goes back and forth.
type fight struct {
	Object  report.Reference
	Path    string
	Writers []string
	Turns   int
}

// with returns the history after more entries, and leaves h as it is for the tabs that still read it.
func (h history) with(entries []timeline.Entry) history {
	if len(entries) > 0 {
		h.lines = slices.Clone(h.lines)
	}
	for _, e := range entries {
		l := line{Entry: e}
		l.Style, l.Text = e.What(false)
		if at := slices.IndexFunc(first(repeatsWithin, h.lines), l.repeats); at >= 0 {
			l.Times, l.turns = h.lines[at].Times, first(turnsKept-1, h.lines[at].turns)
			h.lines = slices.Delete(h.lines, at, at+1)
		}
		h.entries++
		l.Times++
		l.turns = append([]turn{{h.entries, e.Time}}, l.turns...)
		h.lines = first(linesKept, slices.Insert(h.lines, 0, l))
	}
	return h
}

func first[T any](n int, all []T) []T { return all[:min(n, len(all))] }

func (l line) repeats(earlier line) bool {
	return l.Type == timeline.Changed && l.Text == earlier.Text && l.Object == earlier.Object && laneOf(l.Entry) == laneOf(earlier.Entry)
}

// latestTurns unfolds the lines again as far as their turns are kept, with the oldest first.
func (h history) latestTurns() (all []line) {
	for _, l := range first(linesShown, h.lines) {
		for _, t := range l.turns {
			l.Time, l.turns = t.at, []turn{t}
			all = append(all, l)
		}
	}
	slices.SortFunc(all, func(a, b line) int { return cmp.Compare(a.turns[0].number, b.turns[0].number) })
	return all[max(0, len(all)-linesShown):]
}

// fights adds up the fields that the timeline has marked, with the most turns first.
func (h history) fights() (all []fight) {
	type field struct {
		object report.Reference
		path   string
	}
	index := map[field]int{}
	for _, l := range slices.Backward(h.lines) {
		for _, f := range l.Fields {
			if _, known := index[field{l.Object, f.Path}]; f.BackAndForth && !known {
				index[field{l.Object, f.Path}], all = len(all), append(all, fight{Object: l.Object, Path: f.Path})
			}
		}
	}
	for _, l := range slices.Backward(h.lines) {
		for _, f := range l.Fields {
			at, known := index[field{l.Object, f.Path}]
			if known && l.Type == timeline.Changed && !slices.Contains(all[at].Writers, laneOf(l.Entry)) {
				all[at].Writers = append(all[at].Writers, laneOf(l.Entry))
			}
			if f.BackAndForth {
				all[at].Turns += l.Times
			}
		}
	}
	slices.SortStableFunc(all, func(a, b fight) int { return cmp.Compare(b.Turns, a.Turns) })
	return first(10, all)
}
