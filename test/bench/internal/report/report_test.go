package report

import (
	"slices"
	"testing"
)

func TestALineShowsMediansAndJudgesItsTarget(t *testing.T) {
	baseline, ours := Sample{18, 16, 17}, Sample{0.5, 0.0123456, 0.17}
	for target, verdict := range map[*Target]string{
		nil: "", AtMostTimes(0.02): "≤ 0.02×: met", AtMostTimes(0.005): "≤ 0.005×: MISSED",
		AtLeastTimes(0.02): "≥ 0.02×: MISSED", AtMost(0.1): "≤ 0.1: MISSED", AtMost(0.17): "≤ 0.17: met",
	} {
		want := []string{"wait", "s", "17 (16 to 18)", "0.17 (0.0123 to 0.5)", "0.01×", verdict}
		if got := (Line{"wait", "s", baseline, ours, target}).cells(); !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
