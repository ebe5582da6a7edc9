package faults

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/test/internal/harness"
	"envshard.dev/envshard/test/internal/proxy"
)

// podGrace is the terminationGracePeriodSeconds that kubebuilder scaffolds.
const podGrace = 10 * time.Second

func TestSIGTERMHandsOverWithoutWaitingForTheLease(t *testing.T) {
	f := quick(t, endlessLease)
	defer f.judge()
	f.populate("")
	leader, peer := f.join("prod"), f.join("prod")
	if a, b := leader.instance(), peer.instance(); a.Host != b.Host || a.ID == b.ID {
		t.Errorf("want two identities on one host, got %s on %s and %s on %s", a.ID, a.Host, b.ID, b.Host)
	}
	f.settle()
	f.silently(func() {
		objects, at := leader.objects(), time.Now()
		leader.terminate()
		t.Log("its peer had every object after", f.expectWork(at, harness.Patience, objects...))
	})
	f.settle()
}

func TestSIGTERMLetsAReconcileFinish(t *testing.T) {
	f := slow(t)
	defer f.judge()
	f.create(20, "", idle())
	r, _ := f.join("prod", "--drain-timeout=5m"), f.join("prod")
	f.settle()
	name := r.lease().Name
	runs, proceed := r.stopMidReconcile(r.objects()...)
	r.Send(syscall.SIGTERM)
	f.await(r.name+" to say that it leaves", func() error {
		if role := r.instance().Role; role != format.Leaving {
			return fmt.Errorf("its role is %q", role)
		}
		return nil
	})
	proceed()
	r.awaitExit()
	released := f.releaseOf(r, name)
	for _, id := range runs {
		if run := f.finished(id); run.Error != "" || run.Wrote.IsZero() || run.Ended.After(released) {
			t.Errorf("%s did not finish before the Lease was released: %s", run, run.Error)
		}
	}
	f.settle()
}

func TestSIGTERMEndsASlowReconcileWithinAPodsGrace(t *testing.T) {
	f := slow(t)
	defer f.judge()
	f.create(30, "", idle())
	r, _ := f.join("prod"), f.join("prod")
	f.settle()
	name, objects := r.lease().Name, r.objects()
	runs, proceed := r.stopMidReconcile(objects...)
	at := time.Now()
	r.terminate()
	f.expectWork(at, harness.Patience, objects...)
	released := f.releaseOf(r, name)
	if released.Sub(at) > podGrace {
		t.Errorf("a kubelet would have killed it before it released its Lease")
	}
	proceed()
	for _, id := range runs {
		run := f.finished(id)
		if run.Cancelled.IsZero() || run.Cancelled.After(released) {
			t.Errorf("%s was not cancelled before the Lease was released", run)
		}
	}
	t.Logf("with %d reconciles stuck, it released its Lease after %s", len(runs), released.Sub(at).Round(time.Millisecond))
	f.settle()
}

func TestSIGTERMEndsAProcessThatIsCutOff(t *testing.T) {
	f := slow(t)
	defer f.judge()
	f.populate("")
	r, _ := f.join("prod"), f.join("prod")
	f.settle()
	name := r.objects()[0]
	_, proceed := r.stopMidReconcile(name)
	r.Inject(proxy.Fault{Traffic: proxy.Everything, Cut: true})
	proceed()
	f.await("a write that gets no reply", func() error {
		return harness.Expect(!f.history().Latest(name).Writing.IsZero(), "none has been sent")
	})
	at := time.Now()
	r.terminate()
	took := time.Since(at).Round(time.Millisecond)
	if t.Log("it exited after", took); took > podGrace {
		t.Error("a kubelet would have killed it")
	}
	f.settle()
}

// releaseOf returns when a replica gave up the Lease of that name.
func (f *fleet) releaseOf(r *replica, name string) time.Time {
	f.t.Helper()
	request := f.freeing(name)
	if request.UserAgent != r.name {
		f.t.Errorf("%s did not release its Lease: %s revoked it", r.name, request.UserAgent)
	}
	return request.Received
}
