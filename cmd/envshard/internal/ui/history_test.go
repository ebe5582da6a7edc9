package ui

import (
	"slices"
	"testing"

	"envshard.dev/envshard/cmd/envshard/internal/timeline"
)

func TestALongWarLeavesWhatCameBeforeItOnThePage(t *testing.T) {
	write := func(manager string, again bool) timeline.Entry {
		return timeline.Entry{Type: timeline.Changed, Writer: &timeline.Writer{Manager: manager}, Fields: []timeline.Field{{Path: "spec.replicas", BackAndForth: again}}}
	}
	before := history{}.with([]timeline.Entry{{Type: timeline.Owner}, write("rival", false), write("operator", true)})
	after := before
	for range linesKept {
		after = after.with([]timeline.Entry{write("rival", true), write("operator", true)})
	}

	drawn := newLanes(after.latestTurns())
	if want := []string{placeLane, "operator", "rival"}; !slices.Equal(drawn.Names, want) {
		t.Errorf("the lanes are %q, want %q", drawn.Names, want)
	}
	if len(drawn.Marks) != 2+2*turnsKept || len(drawn.Rallies) != 2*turnsKept {
		t.Errorf("the lanes have %d marks and %d rallies", len(drawn.Marks), len(drawn.Rallies))
	}
	for i := 3; i < len(drawn.Marks); i++ {
		if drawn.Marks[i].Y == drawn.Marks[i-1].Y {
			t.Errorf("marks %d and %d are in one lane, though the writers took turns", i-1, i)
		}
	}
	if fights := after.fights(); len(fights) != 1 || fights[0].Turns != 2*linesKept+1 || !slices.Equal(fights[0].Writers, []string{"rival", "operator"}) {
		t.Errorf("the fights are %+v", fights)
	}
	if len(before.latestTurns()) != 3 || before.lines[0].Times != 1 {
		t.Errorf("an earlier history has changed: %+v", before.lines)
	}
}
