package member_test

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/protocoltest"
)

func TestAPeerThatMissesABatchFindsItsRequestsInTheNext(t *testing.T) {
	sender := protocoltest.NewLoner(protocoltest.CurrentLeases("laptop", protocoltest.Profile)...)
	receiver := protocoltest.NewLoner()
	hear := func() (names []string) {
		record, _ := sender.Own().Record()
		receiver.See(record)
		for _, r := range receiver.Step(receiver.Clock()).Requests {
			names = append(names, r.Name)
		}
		slices.Sort(names)
		return names
	}
	send := func(batches ...int) {
		for _, n := range batches {
			if err := sender.Mailbox().Forward(format.Request{Controller: "c", Name: strconv.Itoa(n)}); err != nil {
				t.Fatal(err)
			}
			sender.RunFor(time.Second / 2)
		}
	}
	sender.RunFor(time.Minute) // Its versions pass the receiver's.
	hear()
	if send(1, 2, 3); !slices.Equal(hear(), []string{"1", "2", "3"}) {
		t.Error("it lacks the requests of the batches that it missed")
	}
	if send(4); !slices.Equal(hear(), []string{"4"}) {
		t.Error("it has missed no batch, and does not get the last one alone")
	}
	if sender.RunFor(protocoltest.LeaseDuration); len(sender.Own().Data.Earlier) > 0 {
		t.Error("the Lease keeps old requests")
	}
}

func TestRequestsCountAsMissedWhenTheLeaderChanges(t *testing.T) {
	l := protocoltest.ListingLoner(protocoltest.TableOf("now", "a", 1))
	if l.Step(l.Clock()).MissedRequests {
		t.Error("the first leader that it saw counted as a change")
	}
	next := protocoltest.TableOf("now", "b", 2)
	if l.See(next); !l.Step(l.Clock()).MissedRequests || l.Step(l.Clock()).MissedRequests {
		t.Error("a change of leader did not count exactly once")
	}
}
