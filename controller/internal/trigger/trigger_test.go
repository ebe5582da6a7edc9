package trigger

import (
	"fmt"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"envshard.dev/envshard/internal/telemetry"
)

var (
	kind    = corev1.SchemeGroupVersion.WithKind("ConfigMap")
	request = reconcile.Request{NamespacedName: Key{Namespace: "ns", Name: "a"}}
)

func object(name, version string, owners ...metav1.OwnerReference) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name, ResourceVersion: version, OwnerReferences: owners}}
}

func newQueue(t testing.TB) (*Ledger, Queue) {
	l := &Ledger{Kind: kind.GroupKind()}
	q := l.Wrap(priorityqueue.New[reconcile.Request](""), nil)
	t.Cleanup(q.ShutDown)
	return l, q
}

func expect(t *testing.T, l *Ledger, want string) {
	t.Helper()
	var got []string
	triggers, _ := l.Take(request.NamespacedName)
	for _, trigger := range triggers {
		got = append(got, trigger.Reason+map[bool]string{true: "?"}[trigger.Inferred])
	}
	if fmt.Sprint(got) != want {
		t.Errorf("got %v, want %s", got, want)
	}
}

func TestEventsThatOverlapAreNotGuessedAt(t *testing.T) {
	own, other, third := object("a", "2"), object("b", "2"), object("c", "2")
	child := object("d", "2", metav1.OwnerReference{APIVersion: "v1", Kind: "ConfigMap", Name: "a"})
	for _, c := range []struct {
		handling []*corev1.ConfigMap
		want     string
	}{
		{nil, "[unknown]"},
		{[]*corev1.ConfigMap{own}, "[object added]"},
		{[]*corev1.ConfigMap{own, own}, "[object added]"},
		{[]*corev1.ConfigMap{child}, "[child added]"},
		{[]*corev1.ConfigMap{other}, "[watched object added?]"},
		{[]*corev1.ConfigMap{other, third, own}, "[object added?]"},
		{[]*corev1.ConfigMap{child, other}, "[child added?]"},
		{[]*corev1.ConfigMap{other, third}, "[unknown]"},
		{[]*corev1.ConfigMap{own, other, child}, "[unknown]"},
	} {
		l, q := newQueue(t)
		for _, o := range c.handling {
			listener{ledger: l, kind: &kind}.begin(added, nil, o)
		}
		q.Add(request)
		expect(t, l, c.want)
	}
}

func TestAResyncIsNoChange(t *testing.T) {
	l, q := newQueue(t)
	listener{l, &kind, toolscache.ResourceEventHandlerFuncs{UpdateFunc: func(_, _ any) { q.Add(request) }}}.OnUpdate(object("a", "1"), object("a", "1"))
	expect(t, l, "[object resynced]")
}

func TestATimerCountsOnlyOnceItIsDue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, q := newQueue(t)
		l.Requeueing(request.NamespacedName)
		q.AddAfter(request, time.Hour)
		l.Note(request.NamespacedName, telemetry.Trigger{Reason: Forwarded})
		expect(t, l, "[forwarded]")
		l.Requeueing(request.NamespacedName)
		q.AddAfter(request, time.Hour)
		expect(t, l, "[repeat?]")

		// The controller's own timer is not put down to an event that is being handled just then.
		listener{ledger: l, kind: &kind}.begin(added, nil, object("a", "1"))
		l.Requeueing(request.NamespacedName)
		q.AddAfter(request, time.Hour)
		l.Note(request.NamespacedName, telemetry.Trigger{Reason: Resumed})
		time.Sleep(time.Hour)
		expect(t, l, "[timer resumed]")
	})
}

func TestARetryIsCertainOnlyWhenNothingElseHasAsked(t *testing.T) {
	l, q := newQueue(t)
	fail := func() {
		l.Requeueing(request.NamespacedName)
		q.AddRateLimited(request)
	}
	fail()
	expect(t, l, "[retry]")
	fail()
	q.Add(request)
	expect(t, l, "[unknown retry?]")
	fail()
	l.Note(request.NamespacedName, telemetry.Trigger{Reason: Resumed})
	expect(t, l, "[resumed retry?]")
}

func TestAChannelsDelayedRequestIsNoTimerAndNoRetry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, q := newQueue(t)
		q.AddAfter(request, time.Second)
		time.Sleep(time.Second)
		expect(t, l, "[unknown]")
		q.AddRateLimited(request)
		expect(t, l, "[unknown]")
	})
}

func TestALongQueueKeepsFewCopiesAndThenNothing(t *testing.T) {
	l, keys := &Ledger{}, make([]Key, 4*maxCopies)
	for i := range keys {
		keys[i].Name = strconv.Itoa(i)
		for version := range 2 * maxTriggers {
			l.Note(keys[i], (&event{kind: &kind, verb: changed, before: object("a", ""), object: object("a", strconv.Itoa(version))}).trigger(itself))
		}
	}
	triggers, copies := 0, 0
	for _, key := range keys {
		taken, _ := l.Take(key)
		for _, trigger := range taken {
			if triggers++; trigger.Before != nil {
				copies++
			}
		}
	}
	if triggers != len(keys)*maxTriggers || copies != maxCopies || l.copies != 0 || len(l.notes) != 0 || l.largest > 1024 {
		t.Errorf("%d triggers had %d copies, and the ledger is left with %d copies, %d notes and room for %d", triggers, copies, l.copies, len(l.notes), l.largest)
	}
}

func TestARequestThatIsPutOffKeepsItsTriggersUntilItsObjectGoes(t *testing.T) {
	l, key := &Ledger{}, request.NamespacedName
	var ends []func()
	l.Note(key, telemetry.Trigger{Reason: Forwarded})
	for range 3 {
		taken, _ := l.Take(key)
		l.PutBack(key, taken, func(end func()) { ends = append(ends, end) })
		if taken[0].Reason != Forwarded || len(ends) != 1 {
			t.Fatalf("got %v, with %d calls arranged", taken, len(ends))
		}
	}
	if ends[0](); len(l.notes)+len(l.putOff) != 0 {
		t.Errorf("%v and %v are left", l.notes, l.putOff)
	}
}
