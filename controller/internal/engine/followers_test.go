package engine

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"envshard.dev/envshard/internal/protocol/fence"
	"envshard.dev/envshard/lease"
)

var pod, rootA, rootB = Key{Name: "pod"}, Key{Name: "a"}, Key{Name: "b"}

func TestAFollowerIsFoundUnderItsLatestRoot(t *testing.T) {
	f := NewFollowers(time.Second, false)
	f.RequestedWithRoot(pod, &rootA) // The controller's listener is ahead of ours.
	if moved, _ := f.Changed(pod, new(rootA)); moved || !slices.Equal(f.Of(rootA), []Key{pod}) {
		t.Error("the first event lost the request, or would repeat it")
	}
	if moved, rerooted := f.Changed(pod, &rootB); !moved || !rerooted || !f.Asked(pod) || len(f.Of(rootA)) != 0 || !slices.Equal(f.Of(rootB), []Key{pod}) {
		t.Errorf("after a change of root the first has %v, and the second %v", f.Of(rootA), f.Of(rootB))
	}
}

func TestADeletedFollowerKeepsItsRootAndIsEnqueuedUntilItIsServed(t *testing.T) {
	f := NewFollowers(time.Second, false)
	f.Changed(pod, &rootA)
	f.Requested(pod)
	f.Dropped(pod)
	if root := f.Requested(pod); root == nil || *root != rootA {
		t.Errorf("its deletion goes to %v", root)
	}
	if !slices.Equal(f.Of(rootA), []Key{pod}) || !f.Asked(pod) {
		t.Error("its deletion would be missed if its root were on the move")
	}
	f.Admit(pod, &rootA, Placed{Permit: &fence.WritePermit{}}, false, nil, lease.Instant{})
	f.Ended(pod)
	for key := range f.All() {
		t.Errorf("%s would be enqueued at every move", key)
	}
	if f.Changed(pod, &rootA); f.Asked(pod) {
		t.Error("a new object of its name would get past the predicates")
	}
}

func TestDeletionsAreForgottenAndPushOutNoOtherKey(t *testing.T) {
	f, group := NewFollowers(time.Second, false), Key{Name: "group"}
	f.Requested(group)
	for i := range 3 * maxGone {
		key := Key{Name: strconv.Itoa(i)}
		f.Changed(key, &key)
		f.Dropped(key)
	}
	if !f.Asked(group) || len(f.all) != maxGone+1 || len(f.byRoot) != maxGone {
		t.Errorf("it has %d keys and %d roots, and the group is among them: %t", len(f.all), len(f.byRoot), f.Asked(group))
	}
}
