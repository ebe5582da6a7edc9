package health

import (
	"context"
	"encoding/json"
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	coreapply "k8s.io/client-go/applyconfigurations/core/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"envshard.dev/envshard/internal/protocol/member"
	"envshard.dev/envshard/internal/unwell"
)

const (
	leaseDuration = 10 * time.Second
	tick          = leaseDuration / 4
)

// A rig has a tracker and its announcer, and keeps the Events that they write.
type rig struct {
	Tracker
	coreclient.EventInterface
	announcer *Announcer
	now       time.Time
	moved     bool
	written   []*coreapply.EventApplyConfiguration
	report    *unwell.Report
}

func newRig() *rig {
	r := &rig{now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)}
	r.announcer = NewAnnouncer(&r.Tracker, r, &member.Config{Operator: "op", Environment: "prod", LeaseNamespace: "op-system"}, logr.Discard())
	return r
}

func (r *rig) Events(string) coreclient.EventInterface { return r }

func (r *rig) Apply(_ context.Context, event *coreapply.EventApplyConfiguration, _ metav1.ApplyOptions) (*corev1.Event, error) {
	r.written = append(r.written, event)
	return nil, nil
}

func widget(name string) unwell.Object {
	return unwell.Object{Kind: "Widget", Namespace: "team", Name: name, UID: types.UID(name), Controller: "widget", Reason: unwell.Failing}
}

func (r *rig) fail(o unwell.Object, text string, backoff time.Duration) {
	r.Failed(Failure{Object: o, Error: text, Owned: func() bool { return !r.moved }}, r.now)
	r.Retrying(taskOf(o), r.now.Add(backoff))
}

func (r *rig) wait(d time.Duration, running ...unwell.Object) {
	for end := r.now.Add(d); r.now.Before(end); {
		r.now = r.now.Add(tick)
		r.report = r.Sample(running, leaseDuration, r.now)
		r.announcer.Announce(context.Background(), "a", r.now)
	}
}

func (r *rig) expect(t *testing.T, when string, count, writes int) {
	t.Helper()
	if r.report.Count != count || len(r.written) != writes {
		t.Fatalf("%s: %d are unwell after %d writes, want %d after %d", when, r.report.Count, len(r.written), count, writes)
	}
}

func TestOneFailureThatPassesCostsNothing(t *testing.T) {
	r := newRig()
	r.fail(widget("a"), "conflict", time.Millisecond)
	r.wait(time.Minute)
	r.expect(t, "while its retry waits for a worker", 0, 0)
	r.Succeeded(taskOf(widget("a")), r.now)
	if r.wait(tick); r.Tracking() {
		t.Error("it still tracks something")
	}
}

func TestAnObjectStaysNamedThroughItsLongestBackoff(t *testing.T) {
	r := newRig()
	for range 6 {
		r.fail(widget("a"), "no", 1000*time.Second)
		for range 1000 / 5 {
			if r.wait(5 * time.Second); r.report.Count != 1 || r.report.Worst[0].NextTry.Before(r.now) {
				t.Fatalf("at %s the report is %+v", r.now, r.report)
			}
		}
	}
	r.expect(t, "after 100 minutes", 1, 4)
	r.Succeeded(taskOf(widget("a")), r.now)
	r.wait(time.Hour)
	r.expect(t, "when it has healed", 0, 5)
	if reason := *r.written[4].Reason; reason != string(unwell.Recovered) || *r.written[4].Name != *r.written[0].Name {
		t.Errorf("the last write is of %s, with the reason %s", *r.written[4].Name, reason)
	}
}

func TestAnErrorThatAlwaysChangesIsWrittenEverMoreSeldom(t *testing.T) {
	r := newRig()
	for i := range int(time.Hour / tick) {
		r.fail(widget("a"), "request "+strconv.Itoa(i), tick)
		r.wait(tick)
	}
	r.expect(t, "after an hour", 1, 12)
}

func TestTheLastOwnerSpeaksOfAnObjectOnlyForAWhile(t *testing.T) {
	r := newRig()
	r.fail(widget("a"), "no", time.Hour)
	r.wait(leaseDuration)
	r.moved = true
	r.wait(unwell.HandoverLeases * leaseDuration)
	if r.expect(t, "just after the move", 0, 1); len(r.report.Worst) != 1 || !r.report.Worst[0].Moved || len(r.Unwell()) > 0 {
		t.Fatalf("the report is %+v", r.report)
	}
	r.wait(tick)
	if r.expect(t, "later", 0, 1); r.report.Names() || r.Tracking() {
		t.Errorf("the report is %+v", r.report)
	}
}

func TestAControllerThatIsOnlySlowGetsMoreTime(t *testing.T) {
	r, run := newRig(), widget("a")
	run.Since = r.now
	r.wait(time.Minute, run)
	r.expect(t, "in the first long reconcile", 1, 1)
	r.Succeeded(taskOf(run), r.now)
	run.Since = r.now
	if r.wait(2*time.Minute-tick, run); r.report.Count != 0 || r.report.Slowest == nil {
		t.Fatalf("in the second, the report is %+v", r.report)
	}
	r.wait(tick, run)
	r.expect(t, "after twice as long", 1, 3)
}

func TestTwentyThousandFailuresCauseNoStorm(t *testing.T) {
	r := newRig()
	for i := range 20_000 {
		r.fail(widget(strconv.Itoa(i)), "no", time.Hour)
	}
	r.wait(5*time.Second + 20*time.Second)
	r.expect(t, "20 s after the first write", 20_000, eventBurst+20)
	if data, err := json.Marshal(r.report); err != nil || len(data) > 4096 {
		t.Errorf("the report has %d bytes: %v", len(data), err)
	}
	for _, o := range r.Unwell()[named:] {
		if !r.report.Others.MayHave(o.Key()) {
			t.Fatalf("%s looks well", o.Name)
		}
	}
}

func TestAnErrorGoesOnlyWhereTheObjectsOwnPeopleReadIt(t *testing.T) {
	r, node := newRig(), widget("node")
	node.Namespace = ""
	r.fail(node, "no", time.Hour)
	r.fail(widget("w"), "no", time.Hour)
	r.wait(leaseDuration)
	if got := *r.written[0].Namespace + " " + *r.written[1].Namespace; got != "op-system team" {
		t.Errorf("the Events are in %s", got)
	}
}

func TestCredentialsAreMasked(t *testing.T) {
	for text, want := range map[string]string{
		"dial postgres://app:s3cr@t@db:5432/x: refused":      "dial postgres://app:***@db:5432/x: refused",
		`Get "https://h:8443/a?access_token=abc&x=1": EOF`:   `Get "https://h:8443/a?access_token=***&x=1": EOF`,
		"sent Authorization: Bearer abcdefghijkl.mno, got 4": "sent Authorization: Bearer ***, got 4",
		`reply {"client_secret": "a", "id": 1}`:              `reply {"client_secret": "***", "id": 1}`,
		"host=db password='a b' user=app":                    "host=db password=*** user=app",
		"bad token eyJhbGciOiJI.eyJzdWIi.c2ln here":          "bad token *** here",
		"-----BEGIN EC PRIVATE KEY-----\nMHc":                "***",
		`secret "db" not found, Basic authentication failed`: `secret "db" not found, Basic authentication failed`,
	} {
		if got := masked(text); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	long := errors.New(strings.Repeat("x", maxError-20) + " https://app:password-that-is-cut@db")
	if got := masked(Text(long)); strings.Contains(got, "pass") || len(got) > maxError {
		t.Errorf("a long error ends in %s", got[maxError-30:])
	}
}
