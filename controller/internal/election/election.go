// Package election keeps envshard's instances and processes that use plain
// leader election from working at the same time.
package election

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/utils/ptr"

	"envshard.dev/envshard/internal/oldlease"
	"envshard.dev/envshard/internal/protocol/leaseclient"
	"envshard.dev/envshard/internal/protocol/liveness"
	"envshard.dev/envshard/lease"
)

// State says who has the old election Lease, and so whether an instance may work.
type State int

const (
	// Unknown means that the Lease could not be read or renewed in time.
	Unknown State = iota
	// Taken means that a process without envshard holds it.
	Taken
	// Clear means that none does.
	Clear
)

// A Guard polls the Lease that the operator used for leader election before it had
// envshard. It waits for a process that holds the Lease, and may then hold it
// itself, so that such a process cannot come back.
//
// All instances renew that one Lease, so a renewal takes a read and a write, and can
// lose to a peer's. On a slow server the Lease would run out meanwhile. So a guard holds
// it for three times its Duration, and shortens that again when it stops.
type Guard struct {
	Leases   coordinationclient.LeaseInterface
	Name     string
	Duration time.Duration
	// Identity is one for all instances, so any of them can renew.
	Identity string
	// Hold says to hold the Lease. Without it the guard only waits for others,
	// and a Lease that it is not allowed to read is no obstacle.
	Hold  bool
	Clock lease.Clock
	Log   logr.Logger

	// Operator, if set, is the value of the label by which the CLI finds the Lease.
	Operator string

	// sighting times the Lease's expiry on this process's own clock.
	sighting liveness.Sighting
	// last is the Lease as the last successful request found it, which was sent at readAt.
	// If the next read finds another renewTime, a peer renewed after readAt.
	last   *coordinationv1.Lease
	readAt lease.Instant
	// This instance or a peer renewed the Lease after renewedAt, for renewedFor. That
	// is zero if none did.
	renewedAt  lease.Instant
	renewedFor time.Duration
	// state is the last one that Run reported.
	state State
	// labelTried says that [Guard.label] has had its one write. If something removes the label, that is no reason for a war.
	labelTried bool
	// awaitsWebhook is for other goroutines.
	awaitsWebhook atomic.Bool
}

// AwaitsWebhook reports whether the last renewal failed because an admission webhook did not answer.
func (g *Guard) AwaitsWebhook() bool { return g.awaitsWebhook.Load() }

// SafeDuration returns the Duration for a guard: the one configured, or longer if
// the instance could otherwise still be working when the Lease runs out.
func SafeDuration(configured, instanceLease, drainTimeout time.Duration) time.Duration {
	// An instance that freezes can write until its own Lease lapses, and one that
	// cannot renew must have drained by the time that this Lease runs out.
	return max(configured, instanceLease*3/2, drainTimeout*5/2)
}

// Run calls changed with each new state until ctx ends. It never releases the
// Lease, since other instances may still work under it.
func (g *Guard) Run(ctx context.Context, changed func(State)) error {
	defer g.shorten(ctx)
	ticks := time.Tick(g.Duration / 10)
	for first, known := true, false; ; first = false {
		state, err := g.poll(ctx)
		if ctx.Err() != nil {
			return nil
		}
		// A refusal is a mistake in the setup, unless the Lease has been reached
		// before. Then it is treated as an outage, which must not end the process.
		if known = known || state != Unknown; !known && (apierrors.IsForbidden(err) || apierrors.IsNotFound(err)) {
			return fmt.Errorf("cannot hold the leader election Lease %s: %w. Keep the operator's leader election Role, or turn leader election off", g.Name, err)
		}
		if state != g.state || (first && err != nil) {
			g.logState(state, err)
			g.state = state
			changed(state)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-ticks:
		}
	}
}

func (g *Guard) logState(state State, err error) {
	record, _ := g.sighting.Record()
	switch state {
	case Taken:
		g.Log.Info("A process without envshard holds the leader election Lease; waiting for it to stop", "lease", g.Name, "holder", record.Holder)
	case Unknown:
		g.Log.Error(err, "Cannot read or renew the leader election Lease; no work is done meanwhile", "lease", g.Name)
	case Clear:
	}
}

// poll reads the Lease, renews it if that is due, and returns the state. The error
// is the reason for an Unknown.
func (g *Guard) poll(ctx context.Context) (State, error) {
	current, err := g.read(ctx)
	record, _ := g.sighting.Record()
	switch {
	case err != nil && g.state == Taken:
		// The other process holds it until a read shows otherwise.
		return Taken, err
	case err == nil && record.Holder != g.Identity && g.unexpired():
		g.renewedFor = 0
		g.label(ctx, current)
		return Taken, nil
	case !g.Hold && err != nil && !apierrors.IsForbidden(err):
		// A guard that holds nothing has no deadline to miss.
		return g.state, err
	case !g.Hold:
		return Clear, nil
	case err == nil && (record.Holder != g.Identity || g.renewedFor < g.longDuration() || g.Clock().AtMost(g.renewedAt) >= g.longDuration()/5):
		err = g.renew(ctx, current, g.longDuration())
	}
	if g.timeLeft() > g.Duration/10 {
		return Clear, nil
	}
	// Losing the race for a free Lease is no fault: the next read says who won.
	if leaseclient.Lost(err) && g.state != Clear {
		return g.state, nil
	}
	return Unknown, err
}

// label marks the Lease of a process without envshard, so that "envshard status" can say what
// this instance waits for. The holder gets one conflict at most, reads again, and keeps the label.
func (g *Guard) label(ctx context.Context, current *coordinationv1.Lease) {
	if !g.Hold || g.Operator == "" || g.labelTried || current == nil || current.Labels[oldlease.Label] == g.Operator {
		return
	}
	ctx, cancel := g.limit(ctx)
	defer cancel()
	next := current.DeepCopy()
	metav1.SetMetaDataLabel(&next.ObjectMeta, oldlease.Label, g.Operator)
	_, err := g.Leases.Update(ctx, next, metav1.UpdateOptions{})
	g.labelTried = !leaseclient.Lost(err) // Only people need it, so a refusal is no error.
}

// unexpired reports whether the Lease's holder may still believe that it leads.
func (g *Guard) unexpired() bool {
	state := g.sighting.State(g.Clock())
	return state == liveness.Live || state == liveness.Vanished
}

func (g *Guard) longDuration() time.Duration { return 3 * g.Duration }

// timeLeft returns for how long the instance may go on working without news of the Lease.
// The last 4/10 of a renewal are for reconciles to end. And a peer that stops may have
// shortened the Lease just after the last read.
func (g *Guard) timeLeft() time.Duration {
	now := g.Clock()
	return min(g.renewedFor*6/10-now.AtMost(g.renewedAt), g.Duration-now.AtMost(g.readAt))
}

// limit gives a request as long as controller-runtime gives one of leader election's.
func (g *Guard) limit(ctx context.Context) (context.Context, context.CancelFunc) {
	timeout := g.Duration / 3
	if g.Hold && g.state == Clear {
		// A request that hangs must not put off the moment at which work stops.
		timeout = min(timeout, g.timeLeft())
	}
	return context.WithTimeout(ctx, timeout)
}

// shorten lets a process without envshard follow after the usual time. A peer that
// is still at work sees that at its next read, and renews for longer again.
func (g *Guard) shorten(ended context.Context) {
	if g.Hold && g.state == Clear && g.renewedFor > g.Duration {
		// If this fails, such a process only waits longer.
		_ = g.renew(context.WithoutCancel(ended), g.last, g.Duration)
	}
}

// read returns nil for a Lease that does not exist.
func (g *Guard) read(ctx context.Context) (*coordinationv1.Lease, error) {
	ctx, cancel := g.limit(ctx)
	defer cancel()
	sent := g.Clock()
	current, err := g.Leases.Get(ctx, g.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		g.sighting.Miss(g.Clock())
		return nil, nil
	case err != nil:
		g.sighting.Restart(g.Clock())
		return nil, err
	}
	// A peer's renewal counts as ours, and takes the place of ours even if it is shorter.
	// A new resourceVersion alone is no renewal: client-go looks only at the spec.
	record := lease.RecordOf(current)
	if record.Holder == g.Identity && g.last != nil && !g.last.Spec.RenewTime.Equal(current.Spec.RenewTime) {
		g.renewedAt, g.renewedFor = g.readAt, min(record.Duration-time.Second, g.longDuration())
	}
	g.remember(current, sent)
	return current, nil
}

func (g *Guard) remember(current *coordinationv1.Lease, sent lease.Instant) {
	g.sighting.See(lease.RecordOf(current), g.Clock())
	g.last, g.readAt = current, sent
}

// renew writes the Lease under the shared identity, and creates it if current is nil.
func (g *Guard) renew(ctx context.Context, current *coordinationv1.Lease, duration time.Duration) (err error) {
	ctx, cancel := g.limit(ctx)
	defer cancel()
	sent, now := g.Clock(), metav1.NowMicro()
	next := current.DeepCopy()
	if next == nil {
		next = &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: g.Name}}
	}
	if g.Operator != "" {
		metav1.SetMetaDataLabel(&next.ObjectMeta, oldlease.Label, g.Operator)
	}
	if lease.RecordOf(next).Holder != g.Identity {
		next.Spec.HolderIdentity, next.Spec.AcquireTime = &g.Identity, &now
		next.Spec.LeaseTransitions = new(ptr.Deref(next.Spec.LeaseTransitions, -1) + 1)
	}
	// client-go compares times in whole seconds. It can miss a renewal for that,
	// and count from up to a second earlier.
	seconds := int32((duration+time.Second-1)/time.Second) + 1
	next.Spec.RenewTime, next.Spec.LeaseDurationSeconds = &now, &seconds
	if current == nil {
		next, err = g.Leases.Create(ctx, next, metav1.CreateOptions{})
	} else {
		next, err = g.Leases.Update(ctx, next, metav1.UpdateOptions{})
	}
	if g.awaitsWebhook.Store(leaseclient.WebhookDown(err)); err == nil {
		g.remember(next, sent)
		g.renewedAt, g.renewedFor = sent, duration
	}
	return err
}
