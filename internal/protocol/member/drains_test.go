package member_test

import (
	"slices"
	"testing"
	"time"

	"envshard.dev/envshard/internal/protocol/fence"
	"envshard.dev/envshard/internal/protocol/protocoltest"
)

// leavingLoner returns a member that has begun to leave, with an object in each
// partition that has yet to be relinquished.
func leavingLoner() (*protocoltest.Loner, []*fence.Access) {
	l := protocoltest.NewLoner()
	var accesses []*fence.Access
	for p := range l.View().Partitions().All() {
		access := l.Fence().NewAccess(p, func() {})
		locked := access.Lock()
		locked.Open(locked.Epoch(), l.Clock())
		locked.Unlock()
		accesses = append(accesses, access)
	}
	l.Leave()
	l.Settle()
	l.Writes = nil
	return l, accesses
}

func TestAQuickDrainCostsOnlyTheRelease(t *testing.T) {
	l, accesses := leavingLoner()
	for _, access := range accesses {
		l.Now += 500 * time.Microsecond
		access.Close(l.Clock())
		l.Settle()
	}
	if len(l.Writes) != 1 || l.Writes[0].Holder != "" {
		t.Errorf("the writes are %+v", l.Writes)
	}
}

func TestALongDrainIsAcknowledgedInFewParts(t *testing.T) {
	l, accesses := leavingLoner()
	var retained []int
	for _, access := range accesses[1:] {
		l.Now += 15 * time.Millisecond
		access.Close(l.Clock())
		l.Settle()
		retained = append(retained, l.View().Retained().Len())
	}
	// After a quarter of a second, and then each time that has doubled.
	if want := []int{256, 239, 222, 188, 120}; !slices.Equal(slices.Compact(retained), want) {
		t.Errorf("it retained %v partitions, want %v", slices.Compact(retained), want)
	}
	if l.RunFor(time.Second); l.View().Retained().String() != "0" {
		t.Errorf("in the end it retains %s", l.View().Retained())
	}
}
