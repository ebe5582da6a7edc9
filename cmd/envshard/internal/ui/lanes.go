package ui

import (
	"fmt"
	"slices"
	"time"

	"envshard.dev/envshard/cmd/envshard/internal/timeline"
)

const (
	// laneHeight is in pixels, as in the style sheet.
	laneHeight = 36
	// leastColumns keeps a few marks from being spread over the whole width.
	leastColumns = 16
	// placeLane has the changes of owner and route, which often no write causes.
	placeLane = "owner and route"
)

// lanes is a timeline drawn with a lane for each writer. The marks are evenly spaced, in
// their order: the writes of a war are milliseconds apart, and those before it may be days.
type lanes struct {
	Names  []string
	Marks  []mark
	Height int
	// Rallies join each write of a field that goes back and forth to the write that it undid.
	Rallies     [][2]mark
	First, Last time.Time
}

type mark struct {
	// X is a percentage, and Y in pixels.
	X string
	Y int
	// Shape names a symbol of the page.
	Shape string
	Line  line
}

// laneOf puts the writes that are only inferred with their writer's others.
func laneOf(e timeline.Entry) string {
	switch {
	case e.Type == timeline.Owner, e.Type == timeline.Route:
		return placeLane
	case e.Writer != nil:
		return e.Writer.Manager
	default:
		return e.Who()
	}
}

func newLanes(lines []line) (l lanes) {
	for _, line := range lines {
		l.Names = append(l.Names, laneOf(line.Entry))
	}
	// An order by name keeps the lanes still while their marks go by.
	slices.Sort(l.Names)
	l.Names = slices.Compact(l.Names)
	slices.SortStableFunc(l.Names, func(a, b string) int { return trueFirst(a == placeLane, b == placeLane) })
	l.Height = laneHeight * len(l.Names)

	lastWrite := map[string]mark{}
	for i, line := range lines {
		m := mark{
			X: fmt.Sprintf("%.2f%%", 100*(float64(i)+0.5)/float64(max(len(lines), leastColumns))),
			Y: laneHeight*slices.Index(l.Names, laneOf(line.Entry)) + laneHeight/2, Shape: "write", Line: line,
		}
		switch line.Type {
		case timeline.Event:
			m.Shape = "event"
		case timeline.Owner, timeline.Route:
			m.Shape = "place"
		}
		for _, f := range line.Fields {
			key := line.Object.String() + " " + f.Path
			if undone, seen := lastWrite[key]; f.BackAndForth && seen && m.Shape != "fight" {
				l.Rallies = append(l.Rallies, [2]mark{undone, m})
			}
			if lastWrite[key] = m; f.BackAndForth {
				m.Shape = "fight"
			}
		}
		l.Marks, l.First, l.Last = append(l.Marks, m), lines[0].Time, line.Time
	}
	return l
}
