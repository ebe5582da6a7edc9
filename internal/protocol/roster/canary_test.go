package roster_test

import (
	"slices"
	"testing"

	"envshard.dev/envshard/internal/protocol/protocoltest"
	"envshard.dev/envshard/lease"
)

func TestACanaryEndsWithItsLease(t *testing.T) {
	asking := []lease.Record{{Name: "op.canary.envshard.dev", Version: "1", Data: `{"format":1,"environment":"next","percent":10}`}}
	next := protocoltest.CurrentLeases("next", protocoltest.Profile)
	for _, event := range []lease.Event{{Type: lease.Deleted, Records: asking}, {Type: lease.Listed, Records: next}} {
		roster := protocoltest.RosterOf(slices.Concat(next, asking)...)
		roster.Observe(event, protocoltest.At(0))
		if canary, err := roster.Canary(); canary.Environment != "" || err != nil {
			t.Errorf("after %+v there is %+v, %v", event, canary, err)
		}
	}
}
