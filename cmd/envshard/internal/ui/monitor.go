package ui

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/cmd/envshard/internal/survey"
)

const (
	// A new frame is made this long after the last: soon while a tab asks for them, and
	// seldom, only to keep the history, while none does.
	watchedPace, idlePace = 200 * time.Millisecond, 2 * time.Second
	// staleAfter is the age from which a frame is marked as out of date.
	staleAfter = 6 * time.Second

	// Operators are looked for at these intervals: while there is none, and after that.
	searchEvery, recheckEvery = 2 * time.Second, 10 * time.Second
	// A survey that lacks something is made again, after a pause that doubles up to this.
	maxRetryPause = 5 * time.Minute
)

// A monitor reads the cluster, and makes the frames that every tab is drawn from.
type monitor struct {
	options Options
	secrets *secrets
	source  atomic.Pointer[source]
	frame   atomic.Pointer[frame]
	// wanted has a value if a tab has asked since the last frame.
	wanted chan struct{}
}

// A source is a survey that is being followed, or the reason why there is none yet.
type source struct {
	survey    *survey.Survey
	operators []cluster.Operator
	notices   *notices
	stop      context.CancelFunc
	failure   error
}

// A frame is what is known at one moment. It never changes once it is stored.
type frame struct {
	at        time.Time
	operators []*operator
	// warnings say what is missing from it.
	warnings []string
	// failure says why it has no operator, or why no later frame could be made.
	failure error
	// progress says what the first reading is busy with.
	progress string
	// heard is set while every instance is silent, which may be our own deafness. It is the
	// last frame before that, and the one to show if the cluster turns out not to answer.
	heard *frame
}

func startMonitor(ctx context.Context, o Options) *monitor {
	o.Connection = o.Connection.ReportingTo(&notices{}) // Nothing goes to the terminal.
	m := &monitor{options: o, wanted: make(chan struct{}, 1)}
	m.secrets = &secrets{ctx: ctx, connection: o.Connection, namespaces: map[string]*namespaceSecrets{}}
	m.source.Store(&source{notices: &notices{}})
	m.frame.Store(&frame{})
	go m.keepSource(ctx)
	go m.makeFrames(ctx)
	return m
}

// latest returns the last frame, and asks for the next.
func (m *monitor) latest() *frame {
	select {
	case m.wanted <- struct{}{}:
	default:
	}
	return m.frame.Load()
}

// keepSource starts a new survey when the operators or their kinds have changed, or when
// the last one could not read everything. The old one serves until the new one is ready.
func (m *monitor) keepSource(ctx context.Context) {
	retryPause, started := recheckEvery, time.Now()
	for wait := time.Duration(0); sleep(ctx, wait); {
		old := m.source.Load()
		operators, err := m.options.Operators(ctx)
		switch incomplete := len(m.frame.Load().warnings) > 0; {
		case err != nil && old.survey == nil:
			m.source.Store(&source{notices: &notices{}, failure: err})
		case err != nil:
			// The survey's own watches tell of an outage, and of Leases that have gone.
		case !slices.EqualFunc(operators, old.operators, cluster.Operator.Equal):
			m.replaceSource(ctx, old, operators)
			retryPause, started = recheckEvery, time.Now()
		case incomplete && time.Since(started) >= retryPause:
			m.replaceSource(ctx, old, operators)
			retryPause, started = min(2*retryPause, maxRetryPause), time.Now()
		}
		if wait = recheckEvery; !slices.ContainsFunc(m.source.Load().operators, func(o cluster.Operator) bool { return len(o.Kinds) > 0 }) {
			wait = searchEvery
		}
	}
}

func (m *monitor) replaceSource(ctx context.Context, old *source, operators []cluster.Operator) {
	next := &source{operators: operators, notices: &notices{}}
	ctx, next.stop = context.WithCancel(ctx)
	// The first survey is shown at once, with its instances unconfirmed. A later one
	// waits to know as much as the one that it replaces.
	deadline := time.Now().Add(2 * cluster.DefaultLeaseDuration)
	if old.survey == nil {
		deadline = time.Now()
		m.source.Store(&source{notices: next.notices, failure: old.failure})
	}
	var err error
	next.survey, err = survey.Start(ctx, m.options.Connection.ReportingTo(next.notices), survey.Options{
		Operators: operators, Namespace: m.options.Namespace, Invocation: m.options.Invocation, EventsRead: m.secrets.refresh,
		Enough: func(*cluster.Snapshot) bool { return !time.Now().Before(deadline) },
	})
	if err != nil {
		if next.stop(); old.survey == nil {
			m.source.Store(&source{notices: &notices{}, failure: err})
		}
		return
	}
	next.survey.Follow(ctx)
	if m.source.Store(next); old.survey != nil {
		old.stop()
	}
}

func (m *monitor) makeFrames(ctx context.Context) {
	for {
		m.frame.Store(nextFrame(ctx, m.frame.Load(), m.source.Load()))
		if !sleep(ctx, watchedPace) {
			return
		}
		select {
		case <-m.wanted:
		case <-time.After(idlePace):
		}
	}
}

func nextFrame(ctx context.Context, last *frame, from *source) *frame {
	next := &frame{failure: from.failure}
	if next.warnings, next.progress = from.notices.read(); from.survey == nil {
		return next
	}
	readings, err := from.survey.Read(ctx)
	if err != nil {
		stale := *last
		stale.failure = err
		return &stale
	}
	next.at = time.Now()
	for _, reading := range readings {
		o := newOperator(reading, last.operator(reading.Judge.Operator.LeaseNamespace, reading.Judge.Operator.Name), next.at)
		next.operators, next.warnings = append(next.operators, o), append(next.warnings, o.Unread...)
	}
	if len(last.operators) > 0 && allSilent(next.operators) {
		next.heard = cmp.Or(last.heard, last)
	}
	slices.Sort(next.warnings)
	next.warnings = slices.Compact(next.warnings)
	return next
}

func allSilent(operators []*operator) (silent bool) {
	for _, o := range operators {
		for _, e := range o.groups {
			for _, r := range e.Replicas {
				if r.Silence == 0 && r.State != cluster.Dead {
					return false
				}
				silent = silent || r.Silence > 0
			}
		}
	}
	return silent
}

// operator returns nil if the frame has none of that name.
func (f *frame) operator(leaseNamespace, name string) *operator {
	for _, o := range f.operators {
		if o.LeaseNamespace == leaseNamespace && o.Name == name {
			return o
		}
	}
	return nil
}

// sleep reports whether the time passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// judge returns one for an operator as things are now, which the last frame may be behind.
func (m *monitor) judge(ctx context.Context, leaseNamespace, name string) (report.Judge, error) {
	from := m.source.Load()
	at := slices.IndexFunc(from.operators, func(o cluster.Operator) bool { return o.LeaseNamespace == leaseNamespace && o.Name == name })
	if at < 0 {
		return report.Judge{}, fmt.Errorf("%s has no Lease in %s", name, leaseNamespace)
	}
	return from.survey.Judge(ctx, at)
}
