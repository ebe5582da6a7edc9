package cli

import (
	"testing"

	"envshard.dev/envshard/test/internal/harness"
)

func TestThePageShowsARolloutAndWhyItWentBack(t *testing.T) {
	s, _ := newCanary(t, 30, "--defect", "fail")
	tab := s.openPage()
	tab.Click(rolloutTab)
	tab.Await("main", "No rollout yet", "envshard canary next --steps")
	tab.Keep("rollout-empty")

	rollout := harness.Spawn(t, "the rollout", s.command("canary next --interval 10s --steps 50,100"))
	tab.Await("#steps", "50% being watched", "100% to come")
	tab.AwaitCount(".chart canvas", 4)
	tab.Keep("rollout")
	tab.Await("#steps", "50% went back", "100% not reached")
	expectEqual(t, "the exit code", rollout.ExitCode(), 1)
	why := s.compare().RolledBack
	expectText(t, why, "keep failing")
	tab.Await("#summary", "went back from 50% to 0: "+why)
	tab.Await("#comparison", "when it went back", "Version v2 v1")
	tab.Await("#history", "50%", "worse")
	tab.Await(".figures", "Objects in next 0", "Objects in prod 30")
	expectEqual(t, "whether the chart has the canary's objects", tab.Eval(`() => JSON.parse(document.getElementById("chart-0").dataset.chart).data[1].some(n => n > 0)`), "true")
	tab.Keep("rollout-back")

	tab.Click(overviewTab)
	tab.Await("#problems", "RolledBack", why)
	tab.Await("#changes", "The canary went from 50% to 0%")
}
