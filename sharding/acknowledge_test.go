package sharding

import (
	"slices"
	"testing"
	"time"
)

// leavingLoner returns a member that has begun to leave, with an object in each
// partition that has yet to be relinquished.
func leavingLoner() (*loner, []*Custody) {
	l := newLoner()
	var custodies []*Custody
	for p := range l.View().Partitions().All() {
		custody := l.NewCustody(p, func() {})
		custody.Saw(Claim, "", l.clock())
		custodies = append(custodies, custody)
	}
	l.Leave()
	l.settle()
	l.writes = nil
	return l, custodies
}

func TestAQuickDrainCostsOnlyTheRelease(t *testing.T) {
	l, custodies := leavingLoner()
	for _, custody := range custodies {
		l.now += 500 * time.Microsecond
		custody.Relinquished(l.clock())
		l.settle()
	}
	if len(l.writes) != 1 || l.writes[0].Holder != "" {
		t.Errorf("the writes are %+v", l.writes)
	}
}

func TestALongDrainIsAcknowledgedInFewParts(t *testing.T) {
	l, custodies := leavingLoner()
	var retained []int
	for _, custody := range custodies[1:] {
		l.now += 15 * time.Millisecond
		custody.Relinquished(l.clock())
		l.settle()
		retained = append(retained, l.View().Retained().Len())
	}
	// After a quarter of a second, and then each time that has doubled.
	if want := []int{256, 239, 222, 188, 120}; !slices.Equal(slices.Compact(retained), want) {
		t.Errorf("it retained %v partitions, want %v", slices.Compact(retained), want)
	}
	if l.run(time.Second); l.View().Retained().String() != "0" {
		t.Errorf("in the end it retains %s", l.View().Retained())
	}
}

func TestAPartialAcknowledgementOfAnEarlierDrainFreesNothing(t *testing.T) {
	current := table{Sequence: 9, Assignments: []assignment{{ID: "a", LeaseSeconds: 10, Draining: set(t, "0-255"), DrainAt: 8}}}
	for seen, want := range map[uint64]string{7: "0-255", 8: "3", 9: "3"} {
		next := plan(current, []candidate{{id: "a", leaseSeconds: 10, ack: acknowledgement{Applied: 6, Seen: seen, Busy: set(t, "3")}}}, nil)
		if got := next.Assignments[0]; got.Draining.String() != want || got.DrainAt != 8 {
			t.Errorf("after table %d was acknowledged in part, the assignment is %+v", seen, got)
		}
	}
}
