// Package survey gathers from the cluster what package report judges. The
// commands and the page of "envshard ui" both read through it, so they agree.
package survey

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/report"
)

// eventsEvery is how often a survey that is followed reads the Events, which cannot be listed cheaply.
const eventsEvery = 10 * time.Second

// Options say what to survey.
type Options struct {
	Operators []cluster.Operator
	// Namespace limits the objects. It is empty for all.
	Namespace string
	// Invocation words the commands that fix problems.
	Invocation report.Invocation
	// Enough ends the wait for Leases to renew or run out: see [cluster.Observer.Settle].
	Enough func(*cluster.Snapshot) bool
	// EventsRead, if set, is called whenever the Events have been read, before a reading has them.
	EventsRead func(context.Context)
}

// A Survey has the Leases, objects and Events of some operators. It is safe for concurrent use.
type Survey struct {
	connection *cluster.Connection
	options    Options
	namespaces *cluster.Mirror
	operators  []*surveyed
	events     atomic.Pointer[events]
	// confirming lets one goroutine at a time call [cluster.Observer.Confirm].
	confirming sync.Mutex
}

type surveyed struct {
	observer *cluster.Observer
	objects  *cluster.Mirror
	unread   []string
}

type events struct {
	wars     []cluster.War
	warnings map[cluster.Warning]string
	// These go by the position of the operator.
	notices   map[int]cluster.Notices
	outsiders map[int]*cluster.Outsider
	stalls    map[int][]cluster.Stall
	unread    error
}

// Start reads everything once, and watches the Leases until ctx ends.
func Start(ctx context.Context, connection *cluster.Connection, o Options) (*Survey, error) {
	s := &Survey{connection: connection, options: o, namespaces: connection.NewMirror()}
	// All the watches start first, so that the waits overlap.
	for _, operator := range o.Operators {
		observer, err := connection.Observe(ctx, operator)
		if err != nil {
			return nil, err
		}
		s.operators = append(s.operators, &surveyed{observer: observer, objects: connection.NewMirror()})
	}
	settled := make([]*cluster.Snapshot, len(s.operators))
	for i, operator := range s.operators {
		var err error
		if settled[i], err = operator.observer.Settle(ctx, o.Enough); err != nil {
			return nil, err
		}
	}
	if err := s.namespaces.AddNamespaces(ctx, o.Namespace); err != nil {
		return nil, err
	}
	for i, operator := range s.operators {
		for _, kind := range o.Operators[i].Kinds {
			// One kind that is forbidden, or made up, must not hide the rest. A former one may be gone.
			err := operator.objects.Add(ctx, cluster.Scope{Kind: kind, Namespace: o.Namespace})
			if o.Namespace != "" && !kind.Namespaced && apierrors.IsForbidden(err) {
				continue // A team asks about its own namespace, and these objects are in none.
			}
			if err != nil && (!settled[i].Abandoned(kind) || !apierrors.IsNotFound(err)) {
				operator.unread = append(operator.unread, err.Error())
			}
		}
	}
	s.readEvents(ctx)
	return s, ctx.Err()
}

func (s *Survey) readEvents(ctx context.Context) {
	var e events
	if e.wars, e.unread = s.connection.Wars(ctx, s.options.Namespace); e.unread == nil {
		e.warnings, e.unread = s.connection.Warnings(ctx, s.options.Namespace, report.EventReasons...)
	}
	e.notices, e.outsiders, e.stalls = map[int]cluster.Notices{}, map[int]*cluster.Outsider{}, map[int][]cluster.Stall{}
	for i, operator := range s.operators {
		snapshot, err := operator.observer.Snapshot()
		if err != nil {
			continue // Read reports that.
		}
		e.stalls[i] = s.connection.Stalls(ctx, snapshot.Operator)
		if e.outsiders[i] = s.connection.OutsiderOf(ctx, snapshot); e.unread == nil && snapshot.AnyUnwell() {
			e.notices[i], e.unread = s.connection.Notices(ctx, snapshot.Operator, s.options.Namespace)
		}
	}
	if s.options.EventsRead != nil {
		s.options.EventsRead(ctx)
	}
	s.events.Store(&e)
}

// Follow keeps the objects and the Events up to date, until ctx ends.
func (s *Survey) Follow(ctx context.Context) {
	s.namespaces.Follow(ctx)
	for _, operator := range s.operators {
		operator.objects.Follow(ctx)
	}
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(eventsEvery):
				s.readEvents(ctx)
			}
		}
	}()
}

// Pace is [cluster.Mirror.Pace] for the operator with the most objects.
func (s *Survey) Pace() time.Duration {
	pace := s.namespaces.Pace()
	for _, operator := range s.operators {
		pace = max(pace, operator.objects.Pace())
	}
	return pace
}

// A Reading is what a survey has of one operator at one moment.
type Reading struct {
	Judge   report.Judge
	Objects []cluster.Object
	Wars    []cluster.War
	// Unread says what could not be read, and so is missing from the rest.
	Unread []string
}

// Read returns a reading of each operator.
func (s *Survey) Read(ctx context.Context) (readings []Reading, _ error) {
	events := s.events.Load()
	for i, operator := range s.operators {
		judge, err := s.Judge(ctx, i)
		if err != nil {
			return nil, err
		}
		r := Reading{
			Judge: judge, Objects: operator.objects.Objects(judge.Operator.Kinds...), Wars: events.wars, Unread: slices.Clone(operator.unread),
		}
		if events.unread != nil {
			r.Unread = append(r.Unread, events.unread.Error())
		}
		readings = append(readings, r)
	}
	return readings, nil
}

// Judge returns a judge of the operator at that position in [Options.Operators], as things are now.
func (s *Survey) Judge(ctx context.Context, i int) (report.Judge, error) {
	s.confirming.Lock()
	defer s.confirming.Unlock()
	snapshot, err := s.operators[i].observer.Confirm(ctx)
	if err != nil {
		return report.Judge{}, err
	}
	events := s.events.Load()
	return report.Judge{
		Snapshot: snapshot, NamespaceRoutes: s.namespaces.NamespaceRoutes(snapshot.Operator), Warnings: events.warnings,
		Notices: events.notices[i], Outsider: events.outsiders[i], Stalls: events.stalls[i], Namespace: s.options.Namespace, ServerTime: s.connection.ServerTime(), Invocation: s.options.Invocation,
	}, nil
}

// Status sums the reading up. It hands the explanation of each object to the functions in each.
func (r Reading) Status(each ...func(report.Explanation)) report.Operator {
	summary := r.Judge.Summarize(r.Objects, r.Wars, each...)
	summary.Unread = append(summary.Unread, r.Unread...)
	return summary
}
