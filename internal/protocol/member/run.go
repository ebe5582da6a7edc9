package member

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"envshard.dev/envshard/internal/protocol/decision"
	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/leaseclient"
	"envshard.dev/envshard/internal/telemetry"
	"envshard.dev/envshard/lease"
)

// A Shell is what [Member.Run] needs from the outside world.
type Shell struct {
	// Client should give up on a request after half a lease duration.
	Client *leaseclient.Client
	Clock  lease.Clock
	Log    logr.Logger
	// Recorder may be nil.
	Recorder *telemetry.Recorder
	// Changed is called with each new view, unless it is nil. It must not block.
	Changed func(*decision.View)
	// Requested is called with [Output.Requests] and [Output.MissedRequests], unless it is nil. It must not block.
	Requested func(requests []format.Request, missed bool)
	// InUse reports whether any object has an environment's claim, or waits for it. If it is nil,
	// the Leases of unused environments are kept.
	InUse func(ctx context.Context, environment string) (bool, error)
}

// Run takes part in the protocol until the member has left. If ctx ends, it
// returns at once and does not release the Lease. It fails if the API server refuses
// the member before it has ever joined, if etcd was restored, or with [fence.ErrOverrun]. It outlasts any other error.
func (m *Member) Run(ctx context.Context, shell Shell) error {
	ctx, cancel := context.WithCancel(ctx)
	r := &runner{Shell: shell, member: m, inputs: make(chan func())}
	defer func() { m.fence.Shut(shell.Clock()) }()
	defer shell.Client.Close()
	defer r.tasks.Wait()
	defer cancel()

	r.tasks.Go(func() {
		shell.Client.Watch(ctx,
			func(event lease.Event) { r.deliver(ctx, func() { m.Observe(event, r.Clock()) }) },
			func(err error) { r.deliver(ctx, func() { r.failed(err) }) })
	})
	timer := time.NewTimer(0)
	defer timer.Stop()
	for r.failure == nil {
		now := r.Clock()
		if r.step(ctx, now) {
			break
		}
		timer.Reset(m.sleepAfterStep(now))
		select {
		case <-ctx.Done():
			return nil
		case input := <-r.inputs:
			input()
		case <-m.wakeups:
		case <-timer.C:
		}
	}
	return r.failure
}

// A runner is the state of one [Member.Run]. Other goroutines reach it only
// through inputs.
type runner struct {
	Shell
	member *Member
	inputs chan func()
	tasks  sync.WaitGroup

	// joined says that the member has held its Lease at some time. Until then, a
	// request that the server refuses ends the run, with failure.
	joined    bool
	failure   error
	lastError string
	// impaired is the impairment that was last logged, until it is over.
	impaired format.Impairment
	// surplus says that the environment has no partition left for the instance.
	surplus bool
}

// deliver runs input on the goroutine of [Member.Run], which then takes a step.
func (r *runner) deliver(ctx context.Context, input func()) {
	select {
	case r.inputs <- input:
	case <-ctx.Done():
	}
}

func (r *runner) step(ctx context.Context, now lease.Instant) (done bool) {
	last, stalled := r.member.views.Last(), r.member.Stall()
	clash := r.member.joiner.clash
	out := r.member.Step(now)
	if r.member.joiner.clash != clash && r.member.joiner.clash != "" {
		r.Log.Info("Waiting for another version to stop, since the two would not keep each other out", "reason", r.member.joiner.clash)
	}
	if r.Requested != nil && (out.MissedRequests || len(out.Requests) > 0) {
		r.Requested(out.Requests, out.MissedRequests)
	}
	if out.List != nil {
		r.tasks.Go(func() { r.list(ctx, *out.List) })
	}
	if out.Reconnect {
		r.Log.Info("Watching the Leases on a new connection", "narrow", out.NarrowTo != "")
		r.Client.Relist(out.NarrowTo)
	}
	if stall := r.member.Stall(); out.Stall != nil {
		r.Log.Error(out.Stall, "The instance cannot work on its objects", "reason", stall.Reason)
	} else if stall != stalled {
		r.Log.Info("The instance can work again")
	}
	if impaired := r.member.observer.impairment(); impaired != r.impaired && impaired != watchUntried && r.member.observer.impairedFor > 1 {
		r.Log.Info("The instance is impaired, and will give way to a peer that is not", "because", impaired)
		r.impaired = impaired
	} else if r.member.observer.impairedFor == 0 {
		r.impaired = ""
	}
	for _, write := range out.Writes {
		r.tasks.Go(func() { r.send(ctx, write) })
	}
	for _, problem := range out.Problems {
		r.Log.Error(problem, "A Lease cannot be read")
		if r.Recorder != nil {
			r.Recorder.Problem(problemReason(problem))
		}
	}
	if view := r.member.views.Last(); view != last {
		r.joined = r.joined || view.Valid()
		r.logChanges(last, view)
		if r.Changed != nil {
			r.Changed(view)
		}
	}
	r.failure = out.Err
	return out.Done || out.Err != nil
}

func problemReason(problem error) string {
	if errors.Is(problem, format.ErrNewerFormat) {
		return "NewerLease"
	}
	return "MalformedLease"
}

func (r *runner) logChanges(last, view *decision.View) {
	switch {
	case view.Identity() != last.Identity():
		r.Log.Info("The instance's identity changed", "instance", view.Identity(), "was", last.Identity())
		if r.Recorder != nil {
			r.Recorder.SetInstance(view.Identity())
		}
	case last.Valid() && !view.Valid():
		r.Log.Info("The Lease has lapsed; work stops until it is renewed", "instance", view.Identity())
	case view.Valid() && !last.Valid():
		r.Log.Info("Holding the Lease", "instance", view.Identity())
	}
	if earlier := r.member.defaults.earlier; earlier != "" && view.DefaultEnvironment() != last.DefaultEnvironment() {
		r.Log.Error(errTwoDefaults, "Leaving the objects that have no route to the environment that was the default first", "default", earlier)
	} else if view.IsDefault() && last.Self() != "" && !last.IsDefault() {
		r.Log.Info("This environment is the default now")
	}
	if view.Partitions() != last.Partitions() || view.Leader() != last.Leader() {
		r.Log.Info("Partitions assigned", "instance", view.Identity(), "term", view.Term(), "leader", view.Leader(),
			"count", view.Partitions().Len(), "partitions", view.Partitions().String())
	}
	r.logSurplus()
}

var errSurplus = errors.New("an environment can use at most 256 instances, one for each partition: run fewer, or split the objects among environments")

// logSurplus says why the instance has no work, if its environment has too many.
func (r *runner) logSurplus() {
	table, was := r.member.environment.Data.Table, r.surplus
	own, assigned := table.AssignmentOf(r.member.id)
	if r.surplus = assigned && own.Partitions.Len() == 0 && len(table.Assignments) > format.PartitionCount; r.surplus && !was {
		r.Log.Error(errSurplus, "This instance gets no partition", "instances", len(table.Assignments))
	}
}

func (r *runner) list(ctx context.Context, listing Listing) {
	list, err := r.Client.List(ctx)
	r.deliver(ctx, func() {
		if r.member.observer.listError = err; err != nil {
			r.failed(err)
		} else {
			r.member.Listed(listing, list, r.Clock())
		}
	})
}

// calledOff reports whether a write must not be sent. The member will think of it again.
func (r *runner) calledOff(ctx context.Context, write Write) bool {
	if write.unlessInUse == "" {
		return false
	}
	if r.InUse == nil {
		return true
	}
	used, err := r.InUse(ctx, write.unlessInUse)
	return used || err != nil
}

func (r *runner) send(ctx context.Context, write Write) {
	if r.calledOff(ctx, write) {
		r.deliver(ctx, func() { r.member.Answered(write, lease.Record{}, errInUse, r.Clock()) })
		return
	}
	ctx, end := r.trace(ctx, write)
	stored, err := r.Client.Store(ctx, write.Request)
	end(err)
	r.deliver(ctx, func() {
		r.member.Answered(write, stored, err, r.Clock())
		if err == nil {
			r.lastError = ""
		} else if !leaseclient.Lost(err) {
			r.failed(err)
		}
	})
}

func (r *runner) trace(ctx context.Context, write Write) (_ context.Context, end func(error)) {
	step := telemetry.Step{Operation: telemetry.PartitionMove, Reason: write.Reason}
	switch {
	case r.Recorder == nil:
		return ctx, func(error) {}
	case write.purpose == toRenew:
		start := time.Now()
		return ctx, func(err error) { r.Recorder.Renewed(time.Since(start), err) }
	case write.purpose == toMaintain:
		return ctx, func(err error) {
			if err == nil {
				r.Log.Info("Wrote a Lease", "lease", write.Name, "reason", write.Reason)
			}
		}
	case write.purpose == toTakeOver:
		step.Operation, step.From, step.To = telemetry.Takeover, write.from, r.member.config.Environment
	}
	ctx, span := r.Recorder.Begin(ctx, step)
	return ctx, span.End
}

// failed logs an error once, however often an outage repeats it.
func (r *runner) failed(err error) {
	if !r.joined && !leaseclient.OverQuota(err) && (apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) || apierrors.IsNotFound(err)) {
		r.failure = err
	} else if err.Error() != r.lastError {
		r.lastError = err.Error()
		r.Log.Error(err, "A Lease request failed")
	}
}
