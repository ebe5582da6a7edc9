package decision_test

import (
	"testing"
	"time"

	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/protocoltest"
)

func TestANamespacesPauseRunsOutByItself(t *testing.T) {
	request := protocoltest.RosterOf().SetPauses(format.Pauses{{Namespace: "a", Until: time.Unix(100, 0)}, {Namespace: "b"}})
	request.Version = "1"
	views := decision.NewBuilder(protocoltest.RosterOf(request.Record), "prod", &protocoltest.Profile)
	before := views.Next(decision.Standing{}, false, protocoltest.At(99*time.Second))
	if !before.Paused("a") || before.Paused("c") || before.Paused("") {
		t.Errorf("before its end, the view is %+v", before)
	}
	if after := views.Next(decision.Standing{}, false, protocoltest.At(100*time.Second)); after.Paused("a") || !after.Paused("b") || after == before {
		t.Errorf("at its end, the view is %+v", after)
	}
}
