package ui

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/cmd/envshard/internal/survey"
)

const (
	// maxWatches bounds the objects that are followed at once, since each takes a watch of every kind in its namespace.
	maxWatches = 8
	// A watch ends when no tab has asked for this long. One that none has asked for in
	// watchInUse can be ended to make room.
	watchLinger, watchInUse = 5 * time.Minute, 3 * time.Second
)

var errTooManyWatches = errors.New("too many objects are open at once. Close the tab of another, and this one will load")

// watches follows each object that is open, once for all its tabs.
type watches struct {
	ctx     context.Context // It bounds every watch, which outlives the request that began it.
	options Options
	monitor *monitor

	mu   sync.Mutex
	open map[subject]*watch
}

// A subject is an object as its address names it.
type subject struct{ leaseNamespace, operator, kind, namespace, name string }

type watch struct {
	story   atomic.Pointer[story]
	notices notices
	stop    context.CancelFunc
	// asked is when a tab last did. The lock of the watches guards it.
	asked time.Time
}

// A story is what is known of an object. It never changes once it is stored.
type story struct {
	// object is zero until the object has been read, and failure says why it could not be.
	object  report.Reference
	failure error
	gone    bool
	// explanation is nil for an object that is not the operator's.
	explanation *report.Explanation
	// untrusted says that nothing vouches for the Leases by which it is explained.
	untrusted bool
	history   history
}

func newWatches(ctx context.Context, o Options, m *monitor) *watches {
	all := &watches{ctx: ctx, options: o, monitor: m, open: map[subject]*watch{}}
	go func() {
		for sleep(ctx, watchLinger/10) {
			all.mu.Lock()
			for key := range all.open {
				all.endIfUnasked(key, watchLinger)
			}
			all.mu.Unlock()
		}
	}()
	return all
}

func (all *watches) endIfUnasked(key subject, period time.Duration) bool {
	w := all.open[key]
	if time.Since(w.asked) < period {
		return false
	}
	w.stop()
	delete(all.open, key)
	return true
}

// get returns the watch of an object, which it starts if there is none.
func (all *watches) get(key subject) (*watch, error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	w := all.open[key]
	if w == nil {
		if len(all.open) >= maxWatches {
			oldest := slices.MinFunc(slices.Collect(maps.Keys(all.open)), func(a, b subject) int { return all.open[a].asked.Compare(all.open[b].asked) })
			if !all.endIfUnasked(oldest, watchInUse) {
				return nil, errTooManyWatches
			}
		}
		ctx, stop := context.WithCancel(all.ctx)
		w = &watch{stop: stop}
		w.story.Store(&story{})
		all.open[key] = w
		go func() {
			// The object may be created yet, or the permission given.
			for again := true; again; again = sleep(ctx, searchEvery) {
				w.story.Store(&story{failure: all.follow(ctx, key, w)})
			}
		}()
	}
	w.asked = time.Now()
	return w, nil
}

// follow keeps an object's story until ctx ends, or returns why it cannot begin.
func (all *watches) follow(ctx context.Context, key subject, w *watch) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	connection := all.options.Connection.ReportingTo(&w.notices)
	judge, err := all.monitor.judge(ctx, key.leaseNamespace, key.operator)
	if err != nil {
		return err
	}
	kind, err := connection.Kind(key.kind)
	if err != nil {
		connection.ForgetKinds() // It may be installed before the next try.
		return err
	}
	if kind.Namespaced == (key.namespace == "") {
		return errors.New("the address needs a namespace for a kind that has one, and none for any other")
	}
	object, err := connection.Get(ctx, kind, key.namespace, key.name)
	if err != nil {
		return err
	}
	childKinds, err := connection.ChildKinds(kind)
	if err != nil {
		return err
	}
	tracker, err := track(ctx, connection, judge.Operator, object)
	if err != nil {
		w.notices.Warnf("its owner and route are not shown: %v", err)
	}
	followed, err := survey.StartWatch(ctx, connection, object, childKinds)
	if err != nil {
		return err
	}

	s := story{object: report.ReferenceTo(object)}
	for more := true; more; more = sleep(ctx, watchedPace) {
		var explain survey.Explainer
		judge, err := all.monitor.judge(ctx, key.leaseNamespace, key.operator)
		if err == nil && tracker != nil {
			explain = tracker.Explainer(judge)
		}
		s.history = s.history.with(followed.Take(ctx, explain))
		if s.gone = followed.Current() == nil; !s.gone && explain != nil {
			s.explanation = new(explain(*followed.Current()))
			s.untrusted = judge.Operator.Trust(*followed.Current()) != nil && judge.Operator.Trust(tracker.Top) != nil
		}
		w.story.Store(new(s))
	}
	return ctx.Err()
}

func track(ctx context.Context, connection *cluster.Connection, operator cluster.Operator, object cluster.Object) (*survey.Tracker, error) {
	if !operator.Reconciles(object.Kind) {
		return nil, errors.New(operator.Name + " does not reconcile its kind")
	}
	tracker, err := survey.RootFinder{Connection: connection, Operator: operator}.Track(ctx, object)
	if err != nil {
		return nil, err
	}
	return &tracker, nil
}
